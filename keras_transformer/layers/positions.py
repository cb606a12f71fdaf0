"""Ways to tell attention where tokens are: added to the input, or applied to the scores."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer._common import Shape, Tensor, check_positive, check_sequence, register


@register
class PositionalEncoding(keras.layers.Layer):
    """Adds each token's position to `(B, T, D)` inputs, and keeps their mask.

    By default these are the paper's sinusoids (section 3.5), which have no weights and fit any
    length: channel `2i` is `sin(position / 10000^(2i/D))` and channel `2i + 1` is the cosine.

    Args:
        learned_length: Learn a vector for each of this many positions instead.

    Call arguments:
        inputs: `(B, T, D)`.
        positions: Integers broadcastable to `(B, T)`. By default 0, 1, 2, ...

    >>> encoded = PositionalEncoding()(ops.zeros((1, 2, 4)))
    >>> [round(float(x), 3) for x in encoded[0, 1]]
    [0.841, 0.54, 0.01, 1.0]
    """

    def __init__(self, *, learned_length: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(learned_length=learned_length)
        self.learned_length = learned_length
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        check_sequence("inputs", input_shape)
        if self.learned_length:
            self.embeddings = self.add_weight(
                (self.learned_length, input_shape[-1]),
                keras.initializers.RandomNormal(stddev=0.3),
                name="embeddings",
            )

    def call(self, inputs: Tensor, positions: Tensor | None = None) -> Tensor:
        if positions is None:
            length = ops.shape(inputs)[1]
            if self.learned_length and isinstance(length, int) and length > self.learned_length:
                raise ValueError(
                    f"The input has {length} positions, but only {self.learned_length} are learned."
                )
            positions = ops.arange(length, dtype="int32")
        if self.learned_length:
            return inputs + ops.take(self.embeddings, positions, axis=0)
        return inputs + ops.cast(sinusoids(positions, inputs.shape[-1]), inputs.dtype)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape  # PyTorch's backend would otherwise try a length of its own

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "learned_length": self.learned_length}


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """The paper's encoding of integer positions `(...)`, as float32 `(..., width)`."""
    angles = _angles(positions, np.arange(width) // 2 * 2 / width)
    return ops.where(np.arange(width) % 2 == 0, ops.sin(angles), ops.cos(angles))


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """Rotary positions (Su et al. 2021): turn channels `i` and `i + d/2` by a position's angle.

    The dot product of two rotated vectors depends on the distance between their positions alone.
    `x` is `(..., T, d)` and `positions` is `(T,)` or a scalar.
    """
    half = x.shape[-1] // 2
    angles = _angles(positions, np.arange(half) / half)
    sin, cos = ops.cast(ops.sin(angles), x.dtype), ops.cast(ops.cos(angles), x.dtype)
    first, second = ops.split(x, 2, axis=-1)
    return ops.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def _angles(positions: Tensor, exponents: np.ndarray) -> Tensor:
    # Half precision cannot tell position 257 from 256, so this is float32 under every policy.
    rates = ops.convert_to_tensor(10000.0**-exponents, "float32")
    return ops.expand_dims(ops.cast(positions, "float32"), -1) * rates


class RelativeBias(keras.layers.Layer):
    """T5's positions (Raffel et al. 2020): a learned score for each head and range of distances."""

    BUCKETS = 32
    MAX_DISTANCE = 128  # all greater distances share the last bucket

    def __init__(self, num_heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads

    def build(self, input_shape: Shape | None = None) -> None:
        self.embeddings = self.add_weight(
            (self.BUCKETS, self.num_heads),
            keras.initializers.RandomNormal(stddev=1.0),
            name="embeddings",
            autocast=False,
        )

    def call(self, offsets: Tensor, causal: bool = False) -> Tensor:
        """From `(T, S)` offsets, key position minus query position, to `(H, T, S)` scores."""
        reach = self.MAX_DISTANCE
        buckets = [self._bucket(offset, causal) for offset in range(-reach, reach + 1)]
        by_offset = ops.take(ops.transpose(self.embeddings), np.array(buckets, "int32"), axis=1)
        return ops.take(by_offset, ops.clip(offsets, -reach, reach) + reach, axis=1)

    def _bucket(self, offset: int, causal: bool) -> int:
        """Near distances have a bucket each; far ones share, on a logarithmic scale."""
        count = self.BUCKETS if causal else self.BUCKETS // 2  # half for each direction
        first = count if offset > 0 and not causal else 0
        distance, exact = max(-offset, 0) if causal else abs(offset), count // 2
        if distance < exact:
            return first + distance
        far = math.log2(distance / exact) / math.log2(self.MAX_DISTANCE / exact)
        return first + min(exact + int(far * (count - exact)), count - 1)
