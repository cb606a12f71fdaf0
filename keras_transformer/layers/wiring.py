"""Catches a padding mask that Keras has dropped, when a Functional model is wired.

Keras hands a mask on only through layers that say they keep it, so `x * scale` loses it. Where the
way from the mask plainly leaves each token in its place, the mask is taken from there. Where not,
attention would see the padding, so the call is refused.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_transformer import internals

_OPS_IN_PLACE = {"Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Cast"}
_OPS_IN_PLACE |= {"Relu", "Gelu", "Silu", "Sigmoid", "Tanh"}
_MERGES = (layers.Add, layers.Subtract, layers.Multiply, layers.Average)
_LAYERS_IN_PLACE = (
    *_MERGES,
    *(layers.Activation, layers.Dense, layers.Dropout, layers.Rescaling, layers.TimeDistributed),
    *(layers.BatchNormalization, layers.LayerNormalization, layers.RMSNormalization),
    *(layers.RNN, layers.Bidirectional),
)


class Masked(NamedTuple):
    """An input of a layer's `call` that has padding."""

    name: str
    mask_names: tuple[str, ...]  # the arguments that can give its mask; a found one is the first
    needed: bool = True  # whether a call is refused when the mask is lost for good


def find_masks(
    layer_name: str, inputs: Sequence[Masked], given: dict[str, Any]
) -> dict[str, keras.KerasTensor]:
    """The arguments that give a symbolic call the masks that its inputs have lost."""
    found: dict[str, keras.KerasTensor] = {}
    for name, mask_names, needed in inputs:
        x: Any = given.get(name)
        if any(given.get(key) is not None for key in mask_names):
            continue
        if not internals.is_wired(x) or len(x.shape) != 3:
            continue
        sources, in_place = _last_masked(x)
        if not sources or _has_mask_when_run(x):
            continue
        masks = {id(mask): mask for mask in map(internals.mask_of, sources)}
        if in_place and len(masks) == 1 and internals.is_wired(*masks.values()):
            (found[mask_names[0]],) = masks.values()
        elif needed and given.get("mask") is not False:
            origin, _, _ = internals.call_behind(sources[0])
            raise ValueError(
                f"The padding mask from `{origin.name}` is lost before `{name}` reaches "
                f"`{layer_name}`, which would attend to padding. Pass `{mask_names[0]}=` to the "
                "first of our layers after the loss, or `mask=False` if there is no padding."
            )
    return found


def _last_masked(x: keras.KerasTensor) -> tuple[list[keras.KerasTensor], bool]:
    """The nearest sequences with a mask that `x` comes from, and whether no token has moved."""
    sources, in_place, seen, waiting = [], True, set(), [(x, True)]
    while waiting:
        y, unmoved = waiting.pop()
        if (id(y), unmoved) in seen or not internals.is_wired(y) or len(y.shape) < 3:
            continue
        seen.add((id(y), unmoved))
        operation, args, kwargs = internals.call_behind(y)
        if internals.mask_of(y) is not None:
            sources.append(y)
            in_place &= unmoved and y.shape[:-1] == x.shape[:-1]
        elif kwargs.get("mask") is not False:
            # A layer's sequence is that of its first argument. A memory only informs it.
            arguments = [*args, *kwargs.values()]
            arguments = arguments[:1] if isinstance(operation, keras.Layer) else arguments
            unmoved &= _leaves_in_place(operation)
            waiting += [(z, unmoved) for z in keras.tree.flatten(arguments)]
    return sources, in_place


def _leaves_in_place(operation: keras.Operation) -> bool:
    if isinstance(operation, layers.RNN) and operation.go_backwards:
        return False
    if isinstance(operation, keras.Layer):
        return isinstance(operation, _LAYERS_IN_PLACE)
    return type(operation).__name__ in _OPS_IN_PLACE


def _has_mask_when_run(x: keras.KerasTensor) -> bool:
    if internals.mask_of(x) is not None:  # Keras's attention takes it off its inputs as it runs
        return not any(isinstance(user, layers.MultiHeadAttention) for user in internals.users(x))
    # A layer that does not declare it may still hand on the mask of a layer inside it.
    inputs = keras.utils.get_source_inputs(x)
    probe = _Probe(keras.Function(inputs, x))
    probe.compute_output_spec(inputs)
    return probe.saw_mask


class _Probe(keras.Operation):
    def __init__(self, function: keras.Function) -> None:
        super().__init__(name="mask_probe")
        self.function, self.saw_mask = function, False

    def call(self, inputs: Any) -> Any:
        outputs = self.function.call(inputs)
        self.saw_mask = internals.mask_of(outputs) is not None
        return outputs
