"""A Functional or Sequential model as a flat list of calls, which can be run a few at a time."""

import inspect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras

from keras_transformer.support import internals
from keras_transformer.support.common import Shape, Tensor


@dataclass(frozen=True)
class Slot:
    """Stands for one tensor of the model's graph."""

    number: int
    shape: Shape
    dtype: str


Values = dict[Slot, Tensor]


@dataclass(frozen=True, eq=False)
class Call:
    """One use of a layer or of an op, with slots in place of its tensors."""

    operation: keras.Operation
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Slot]

    @property
    def inputs(self) -> list[Slot]:
        return slots_in((self.args, self.kwargs))

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument of the operation's `call`, by name."""
        bound = inspect.signature(self.operation.call).bind_partial(*self.args, **self.kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def run(self, values: Values, **more: Any) -> None:
        """Add its outputs to `values`, which hold its inputs."""
        args, kwargs = filled((self.args, self.kwargs), values)
        outputs = keras.tree.flatten(self.operation(*args, **kwargs | more))
        values.update(zip(self.outputs, outputs, strict=True))


def slot_of(x: keras.KerasTensor) -> Slot:
    return Slot(id(x), tuple(x.shape), x.dtype)


def call_behind(y: keras.KerasTensor) -> Call:
    """The call that made a symbolic tensor, with that as its only output."""
    operation, *arguments = internals.call_behind(y)
    args, kwargs = keras.tree.map_structure(
        lambda x: slot_of(x) if isinstance(x, keras.KerasTensor) else x, arguments
    )
    return Call(operation, tuple(args), dict(kwargs), [slot_of(y)])


def slots_in(nest: Any) -> list[Slot]:
    return [x for x in keras.tree.flatten(nest) if isinstance(x, Slot)]


def filled(nest: Any, values: Values) -> Any:
    return keras.tree.map_structure(lambda x: values[x] if isinstance(x, Slot) else x, nest)


def unfold(model: keras.Model) -> tuple[list[Slot], list[Call], list[Slot]] | None:
    """A model's inputs, calls and outputs, with the models inside it opened up too.

    A model that has a `call` of its own has no graph, and gives None.
    """
    if (graph := internals.graph_of(model)) is None:
        return None
    numbers = itertools.count()
    inputs = [Slot(next(numbers), tuple(x.shape), x.dtype) for x in graph.inputs]
    calls: list[Call] = []
    return inputs, calls, _unfold(graph, inputs, calls, numbers)


def _unfold(
    graph: keras.Function, inputs: list[Slot], calls: list[Call], numbers: Iterator[int]
) -> list[Slot]:
    slots = {id(x): slot for x, slot in zip(graph.inputs, inputs, strict=True)}
    for operation, args, kwargs, outputs in internals.calls_in(graph):
        args, kwargs = keras.tree.map_structure(lambda x: slots.get(id(x), x), (args, kwargs))
        inner = internals.graph_of(operation)
        if inner is not None and not slots_in(kwargs) and len(slots_in(args)) == len(inner.inputs):
            results = _unfold(inner, slots_in(args), calls, numbers)
        else:
            results = [Slot(next(numbers), tuple(x.shape), x.dtype) for x in outputs]
            calls.append(Call(operation, tuple(args), dict(kwargs), results))
        slots.update(zip(map(id, outputs), results, strict=True))
    return [slots[id(x)] for x in graph.outputs]


def leading_to(wanted: Iterable[Slot], calls: list[Call]) -> list[Call]:
    """Only the calls that the `wanted` tensors depend on."""
    needed, kept = set(wanted), []
    for call in reversed(calls):
        if needed.intersection(call.outputs):
            needed.update(call.inputs)
            kept.append(call)
    return kept[::-1]


def descendants(origin: Slot, calls: list[Call]) -> set[Slot]:
    """`origin`, and every tensor that depends on it."""
    found = {origin}
    for call in calls:
        if found.intersection(call.inputs):
            found.update(call.outputs)
    return found
