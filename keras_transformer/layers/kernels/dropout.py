"""Dropout with a mask that is cheap to draw, and can be drawn again."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.support import backends
from keras_transformer.support.common import Shape, Tensor, check_fraction
from keras_transformer.support.hashing import mix


class Draw(NamedTuple):
    """One use of dropout. It drops the same elements however often it is applied.

    On a CPU, the backends' random generators cost more than the products beside them. So the mask
    is a hash of each element's index, which a compiler fuses into the operation that follows.
    Without a compiler, each element draws a single byte.
    """

    rate: float
    seed: Tensor  # (2,): the layer's seed, and its calls so far

    def apply(self, x: Tensor) -> Tensor:
        if backends.is_plain_tensorflow():  # without XLA, a GPU leaves int32 arithmetic to the host
            noise = backends.random_bytes_on_tensorflow(ops.shape(x), self.seed)
            # The bar is rounded up or down at random, so that the rate is exact on average.
            fraction = ops.cast(self._key(), "float32") / 2**32 + 0.5
            keep = ops.cast(noise, "float32") >= 256 * self.rate - fraction
        else:
            index = ops.reshape(ops.arange(ops.size(x), dtype="int32"), ops.shape(x))
            noise = mix(ops.bitwise_xor(index * _GOLDEN_RATIO, self._key()))  # any int32
            keep = noise >= int(self.rate * 2**32) - 2**31
        return x * (ops.cast(keep, x.dtype) * (1 / (1 - self.rate)))

    def part(self, number: Tensor) -> "Draw":
        """An independent draw for one of a tensor's numbered parts."""
        return Draw(self.rate, ops.stack([self._key(), ops.cast(number, "int32")]))

    def _key(self) -> Tensor:
        return mix(mix(self.seed[0]) + self.seed[1])


class Dropout(NotRecomputed, keras.layers.Layer):
    """While training, zeroes a share of the elements, and scales the rest to keep their mean."""

    per_token = True

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_fraction(dropout=rate)
        self.rate = rate
        self.supports_masking = True
        if rate:
            self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def build(self, input_shape: Shape) -> None:
        """There are no weights, but `summary` shows the shape that a layer was built with."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        draw = self.draw(training)
        return inputs if draw is None else draw.apply(inputs)

    def on_rows(self, x: Tensor, context: Any) -> Tensor:
        return self.call(x, context.training)

    def draw(self, training: bool | None) -> Draw | None:
        if not (training and self.rate):
            return None
        return Draw(self.rate, ops.cast(self.seed_generator.next(), "int32"))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


_GOLDEN_RATIO = 0x9E3779B1 - 2**32
