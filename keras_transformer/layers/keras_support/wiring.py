"""Catches a padding mask that Keras has dropped, when a Functional model is wired.

Keras hands a mask on only through layers that say they keep it, so `x * scale` loses it. Where the
way from the mask plainly leaves each token in its place, the mask is taken from there. Where not,
attention would see the padding, so the call is refused. Each tensor is looked at once.
"""

import enum
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.keras_support import graphs
from keras_transformer.layers.keras_support.per_token import keeps_places
from keras_transformer.support import internals


class Masked(NamedTuple):
    """An input of a layer's `call` that has padding."""

    name: str
    mask_names: tuple[str, ...]  # the arguments that can give its mask; a found one is the first
    needed: bool = True  # whether a call is refused when the mask is lost for good


class _Kind(enum.IntEnum):
    """Where several tensors meet, the greatest holds."""

    NONE = 0  # no mask came before it
    UNPADDED = 1  # a call has said `mask=False`
    MASKED = 2
    UNKNOWN = 3  # a layer that may hand on the mask of a part: `unmasked` will see
    LOST = 4


class _Padding(NamedTuple):
    """What is known of a symbolic tensor's."""

    kind: _Kind = _Kind.NONE
    mask: keras.KerasTensor | None = None
    origin: str = ""  # the layer that made the mask
    is_carried: bool = False  # whether Keras itself will bring it along


def find_masks(layer_name: str, inputs: Sequence[Masked], given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that give a symbolic call the masks that its inputs have lost."""
    found: dict[str, Any] = {}
    for name, mask_names, needed in inputs:
        x: Any = given.get(name)
        if any(given.get(key) is not None for key in mask_names) or not _is_sequence(x):
            continue
        padding = _padding_of(x)
        if padding.kind == _Kind.UNPADDED:
            found[mask_names[0]] = False
        elif padding.kind == _Kind.MASKED and not _arrives(x, padding):
            found[mask_names[0]] = padding.mask
        elif padding.kind == _Kind.LOST and needed:
            raise ValueError(
                f"The padding mask from `{padding.origin}` is lost before `{name}` reaches "
                f"`{layer_name}`, which would attend to padding. Pass `{mask_names[0]}=` to the "
                f"first of our layers after the loss, or `{mask_names[0]}=False` if there is no "
                "padding."
            )
    return found


def _padding_of(x: keras.KerasTensor) -> _Padding:
    waiting = [x]
    while waiting:
        y = waiting[-1]
        if internals.noted(y, "padding") is not None:
            waiting.pop()
        elif unseen := [z for z in _sources(y) if internals.noted(z, "padding") is None]:
            waiting += unseen
        else:
            internals.note(y, "padding", _after_its_call(y))
    return _Padding(*internals.noted(x, "padding"))


def _after_its_call(y: keras.KerasTensor) -> _Padding:
    operation, _, kwargs = internals.call_behind(y)
    own, sources = internals.mask_of(y), _sources(y)
    names = operation.masked_inputs[0].mask_names if hasattr(operation, "masked_inputs") else ()
    given = next((kwargs[name] for name in (*names, "mask") if kwargs.get(name) is not None), None)
    if given is False:
        return _Padding(_Kind.UNPADDED)
    before = [(x, internals.noted(x, "padding")) for x in sources]
    worst = max((padding for _, padding in before), key=lambda p: p.kind, default=_Padding())
    if own is not None and (given is not None or worst.kind < _Kind.MASKED):
        return _Padding(_Kind.MASKED, own, operation.name, is_carried=True)
    if worst.kind != _Kind.MASKED:
        return worst

    masked = [(x, padding) for x, padding in before if padding.kind == _Kind.MASKED]
    arrive = all(_arrives(x, padding, operation) for x, padding in masked)
    same_rank = all(len(padding.mask.shape) == len(y.shape) - 1 for _, padding in masked)
    if same_rank and arrive and isinstance(operation, keras.layers.Bidirectional):
        return worst._replace(is_carried=False)
    if same_rank and keeps_places(graphs.call_behind(y), set(map(graphs.slot_of, sources))):
        if own is not None and arrive and len(masked) == len(sources):
            return worst._replace(mask=own, is_carried=True)
        masks = {id(padding.mask): padding.mask for _, padding in masked}.values()
        return worst._replace(mask=functools.reduce(ops.logical_or, masks), is_carried=False)
    if own is not None and arrive:
        return worst._replace(mask=own, is_carried=True)
    has_parts = isinstance(operation, keras.Layer) and internals.layers_in(operation)
    return worst._replace(kind=_Kind.UNKNOWN if has_parts and own is None else _Kind.LOST)


def _sources(y: keras.KerasTensor) -> list[keras.KerasTensor]:
    """A layer's sequence is that of its first argument. A memory only informs it."""
    operation, args, kwargs = internals.call_behind(y)
    arguments = [*args, *kwargs.values()]
    arguments = arguments[:1] if isinstance(operation, keras.Layer) else arguments
    return list(filter(_is_sequence, keras.tree.flatten(arguments)))


def _arrives(x: keras.KerasTensor, padding: _Padding, user: object = None) -> bool:
    """Keras's attention takes the mask off its inputs as it runs, so that later users lack it."""
    takers = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
    is_taken = any(isinstance(other, takers) and other is not user for other in internals.users(x))
    return padding.is_carried and not is_taken


def _is_sequence(x: Any) -> bool:
    return internals.is_wired(x) and len(x.shape) >= 3
