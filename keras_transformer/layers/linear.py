"""The dense layer under every projection."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer._common import Tensor


class Linear(keras.layers.Dense):
    """`Dense`, computed as one matrix product over all tokens, not one for each sentence."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return per_token(super().call, inputs)


def per_token(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of `(tokens, width)` matrices to a tensor with any leading axes."""
    if len(x.shape) == 2:
        return function(x)
    y = function(ops.reshape(x, (-1, x.shape[-1])))
    return ops.reshape(y, (*ops.shape(x)[:-1], ops.shape(y)[-1]))


def sibling_initializer(initializer: Any, index: int) -> Any:
    """A copy of the initializer for a layer's `index`-th part (under 8), with its own seed.

    A Keras initializer returns the same values at every call, seeded or not, so sharing one would
    make the query, key and value kernels start equal.
    """
    initializer = keras.initializers.get(initializer)
    if not isinstance(initializer, keras.initializers.Initializer):
        return initializer
    config = initializer.get_config()
    if isinstance(config.get("seed"), int):
        config["seed"] = (config["seed"] * 8 + index) % 2**31
    return initializer.from_config(config)
