"""`keras.RematScope` for layers that take flags and have state.

Keras's own wrapper turns flags into tensors on JAX, lets dropout's seeds escape from the traced
function there, and elsewhere draws a new dropout mask for the second computation.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from keras_transformer.support import backends, internals
from keras_transformer.support.common import Tensor

_INSIDE = ContextVar("recomputing", default=False)


class NotRecomputed:
    """For the small parts of a block, which is recomputed whole, and for what holds the blocks.

    Recomputing a whole stack would save no memory, and a part inside a block would lose gradients.
    """

    def rematerialized_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call


def is_recomputing() -> bool:
    """Whether an outer layer will be computed again as a whole, its parts with it."""
    return _INSIDE.get()


def recomputed(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    """`layer(*args, **kwargs)`, keeping none of its inner tensors for the backward pass."""
    kwargs.setdefault("training", internals.is_training())  # the backward pass has no outer call
    variables = layer.variables
    state = [variable for variable in variables if not variable.trainable]
    arguments = args, kwargs, [variable.value for variable in variables]
    leaves = keras.tree.flatten(arguments)
    masks = [internals.mask_of(leaf) if _is_float(leaf) else None for leaf in leaves]
    if backends.name() != "jax":  # there a variable's value is the variable itself, which moves on
        leaves = [ops.copy(x) if any(x is v.value for v in state) else x for x in leaves]
    first_run = []

    def run(*floats: Tensor) -> Any:
        rest = iter(floats)
        filled = [
            internals.with_mask(next(rest), mask) if _is_float(leaf) else leaf
            for leaf, mask in zip(leaves, masks, strict=True)
        ]
        args, kwargs, values = keras.tree.pack_sequence_as(arguments, filled)
        token = _INSIDE.set(True)
        try:
            state_now = list(zip(variables, values, strict=True))
            with keras.StatelessScope(state_now, collect_losses=True) as scope:
                outputs = layer(*args, **kwargs)
        finally:
            _INSIDE.reset(token)
        new_state = [scope.get_current_value(variable) for variable in state]
        carried = [internals.mask_of(x) for x in keras.tree.flatten(outputs)], new_state
        first_run.append(carried)
        # The call around this one adds the layer's own activity losses, which come last here.
        own = len(keras.tree.flatten(outputs)) if layer.activity_regularizer else 0
        outputs = outputs, scope.losses[: len(scope.losses) - own]
        # JAX lets nothing leave but as a result, and TensorFlow wants a gradient for each result.
        return (outputs, carried) if backends.name() == "jax" else outputs

    results = keras.remat(run)(*map(ops.convert_to_tensor, filter(_is_float, leaves)))
    (outputs, losses), (masks_out, new_state) = (
        results if backends.name() == "jax" else (results, first_run[0])
    )
    for loss in losses:
        layer.add_loss(loss)
    for variable, value in zip(state, new_state, strict=True):
        variable.assign(ops.stop_gradient(value))
    for output, mask in zip(keras.tree.flatten(outputs), masks_out, strict=True):
        internals.with_mask(output, mask)
    return outputs


def _is_float(x: object) -> bool:
    return ops.is_tensor(x) and "float" in backends.dtype_of(x)
