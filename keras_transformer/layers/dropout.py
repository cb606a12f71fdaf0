"""Dropout with a mask that is cheap to draw."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Tensor, check_fraction


class Dropout(keras.layers.Layer):
    """Dropout whose mask is a hash of each element's index and the step's seed.

    On a CPU, the backends' random generators cost more than the products beside them. The hash is
    a few integer operations, which a compiler fuses into the operation that follows.
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_fraction(dropout=rate)
        self.rate = rate
        self.supports_masking = True
        if rate:
            self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not (training and self.rate):
            return inputs
        state = ops.cast(self.seed_generator.next(), "int32")  # (seed, calls so far)
        key = _mix(_mix(state[0]) + state[1])
        index = ops.reshape(ops.arange(ops.size(inputs), dtype="int32"), ops.shape(inputs))
        noise = _mix(ops.bitwise_xor(index * _GOLDEN_RATIO, key))  # uniform over all of int32
        keep = noise >= int(self.rate * 2**32) - 2**31
        return inputs * (ops.cast(keep, inputs.dtype) * (1 / (1 - self.rate)))


_GOLDEN_RATIO = 0x9E3779B1 - 2**32


def _mix(x: Tensor) -> Tensor:
    """The multiplying rounds of MurmurHash3's finaliser, on signed integers that wrap."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32)):
        high_bits = ops.bitwise_and(ops.right_shift(x, shift), 2 ** (32 - shift) - 1)
        x = ops.bitwise_xor(x, high_bits) * factor
    return x
