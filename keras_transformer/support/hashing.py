"""Random bits as a function of a number, which are the same on every backend and in any batch."""

from keras import ops

from keras_transformer.support.common import Tensor


def mix(x: Tensor) -> Tensor:
    """The multiplying rounds of MurmurHash3's finaliser, on int32 values that wrap."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32)):
        high_bits = ops.bitwise_and(ops.right_shift(x, shift), 2 ** (32 - shift) - 1)
        x = ops.bitwise_xor(x, high_bits) * factor
    return x
