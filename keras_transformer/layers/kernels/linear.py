"""The dense layer under every projection, and the reshapes around it."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer._common import Tensor
from keras_transformer.layers.kernels.recompute import NotRecomputed


class Linear(NotRecomputed, keras.layers.Dense):
    """`Dense`, computed as one matrix product over all tokens, not one for each sentence."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return per_token(super().call, inputs)

    def quantized_call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return per_token(super().quantized_call, inputs)

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> Any:
        return super().quantize(mode, type_check=False, config=config)  # Keras skips subclasses

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self.lora_enabled:
            restart_lora(self.lora_kernel_a)


def restart_lora(first_factor: keras.Variable) -> None:
    """Keras saves LoRA merged, and zeroes both factors on loading. Then neither has a gradient."""
    first_factor.assign(keras.initializers.HeUniform()(first_factor.shape))


def per_token(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of `(tokens, width)` matrices to a tensor with any leading axes."""
    if len(x.shape) == 2:
        return function(x)
    y = function(ops.reshape(x, (-1, x.shape[-1])))
    return reshape_rows(y, x, *ops.shape(x)[1:-1], ops.shape(y)[-1])


def project_to_heads(dense: Linear, x: Tensor, head_dim: int) -> Tensor:
    """`dense(x)`, split from `(B, T, H * d)` into `(B, H, T, d)`."""
    # One reshape, whose sizes come from `x`: ONNX's converter merges two in a row wrongly.
    y, heads = dense(ops.reshape(x, (-1, x.shape[-1]))), dense.units // head_dim
    length = ops.shape(x)[1]
    if 1 in (heads, x.shape[1]):  # nothing has to move
        return reshape_rows(y, x, heads, length, head_dim)
    return ops.transpose(reshape_rows(y, x, length, heads, head_dim), (0, 2, 1, 3))


def join_heads(x: Tensor) -> Tensor:
    """`(B, H, T, d)` to `(B, T, H * d)`."""
    _, heads, length, head_dim = ops.shape(x)
    by_token = x if 1 in (x.shape[1], x.shape[2]) else ops.transpose(x, (0, 2, 1, 3))
    return reshape_rows(by_token, x, length, heads * head_dim)


def reshape_rows(x: Tensor, like: Tensor, *sizes: Tensor) -> Tensor:
    """`x` with as many rows as `like`. A shape of constants saves a decoding step three ops."""
    constant = all(isinstance(size, int) and size for size in sizes)
    return ops.reshape(x, (-1 if constant else ops.shape(like)[0], *sizes))


def sibling_initializer(initializer: Any, index: int) -> Any:
    """A copy of the initializer for a layer's `index`-th part, with its own seed.

    A Keras initializer returns the same values at every call, seeded or not, so sharing one would
    make the query, key and value kernels start equal.
    """
    initializer = keras.initializers.get(initializer)
    if not isinstance(initializer, keras.initializers.Initializer):
        return initializer
    config = initializer.get_config()
    if isinstance(config.get("seed"), int):
        config["seed"] = (config["seed"] * 1009 + index) % 2**31
    return initializer.from_config(config)
