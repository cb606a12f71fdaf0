"""The dense layer under every projection, and the reshapes around it."""

from collections.abc import Callable, Collection
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.kernels.lora import StoresLora
from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.support import backends, internals
from keras_transformer.support.common import Tensor


class Linear(NotRecomputed, StoresLora, keras.layers.Dense):
    """`Dense`, computed as one matrix product over all tokens, not one for each sentence."""

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Keras's housekeeping takes longer than a short product. Eagerly, it may have no work."""
        is_plain = self.built and self.activity_regularizer is None and not self.quantization_mode
        is_plain &= self.variable_dtype == self.compute_dtype and not self.lora_enabled
        if is_plain and backends.is_eager_matrix(inputs, self.input_spec.axes[-1], self.dtype):
            return self.activation(backends.affine_on_tensorflow(inputs, self.kernel, self.bias))
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return as_matrix(self._with_lora if self.lora_enabled else super().call, inputs)

    def _with_lora(self, x: Tensor) -> Tensor:
        """Keras adds the update to the kernel, and so pays for a gradient of the kernel's size."""
        down, up = (ops.cast(factor, x.dtype) for factor in self.lora_factors())
        update = ops.matmul(ops.matmul(x, down) * (self.lora_alpha / self.lora_rank), up)
        y = ops.matmul(x, internals.kernel_without_lora(self)) + update
        return self.activation(y if self.bias is None else y + self.bias)

    def quantized_call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        check_convertible(self, onnx=["int8"], litert=[])
        return as_matrix(super().quantized_call, inputs)

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> Any:
        return super().quantize(mode, type_check=False, config=config)  # Keras skips subclasses

    def lora_factors(self) -> tuple[keras.Variable, keras.Variable]:
        return self.lora_kernel_a, self.lora_kernel_b


def check_convertible(layer: keras.Layer, onnx: Collection[str], litert: Collection[str]) -> None:
    """While `model.export` converts a quantised layer, refuse a mode that the format lacks."""
    format, mode = internals.converter(), layer.quantization_mode
    if format and mode not in {"onnx": onnx, "litert": litert}[format]:
        way = {
            "onnx": 'Quantise the model to "int8" instead.',
            "litert": "Export the model in floats, and let the converter quantise it: "
            '`model.export(path, "litert", optimizations=[tf.lite.Optimize.DEFAULT])`.',
        }
        raise ValueError(f'`{layer.name}` is in {mode}, which "{format}" cannot run. {way[format]}')


def as_matrix(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of `(tokens, width)` matrices to a tensor with any leading axes."""
    if len(x.shape) == 2:
        return function(x)
    y = function(ops.reshape(x, (-1, x.shape[-1])))
    return reshape_rows(y, x, *ops.shape(x)[1:-1], ops.shape(y)[-1])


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
