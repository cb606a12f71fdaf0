"""Ways to tell attention where tokens are: added to the input, or applied to the scores."""

import math
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_transformer._common import Shape, Tensor, check_positive, check_sequence, register
from keras_transformer.backends import wide_dtype
from keras_transformer.layers.base import MaskReader
from keras_transformer.layers.masks import Tokens, all_of, as_mask, count_positions
from keras_transformer.layers.wiring import Masked
from keras_transformer.refusals import checked


@register
class PositionalEncoding(MaskReader):
    """Adds each token's position to `(B, T, D)` inputs, and keeps their mask.

    By default these are the paper's sinusoids (section 3.5), which have no weights and fit any
    length: channel `2i` is `sin(position / 10000^(2i/D))` and channel `2i + 1` is the cosine.

    Args:
        learned_length: Learn a vector for each of this many positions instead.
        embeddings_initializer, embeddings_regularizer: For those vectors.
        count_padding: Count from a row's first place, even if it holds padding.

    Call arguments:
        inputs: `(B, T, D)`.
        positions: Broadcastable to `(B, T)`. By default 0, 1, 2, ... from the first real token.
        mask, inputs_mask: `(B, T)`, False at padding. Keras fills in one or the other.
        segment_ids: For packed rows, `(B, T)`: positions start again in each segment.

    >>> encoded = PositionalEncoding()(ops.zeros((1, 2, 4)))
    >>> [round(float(x), 3) for x in encoded[0, 1]]
    [0.841, 0.54, 0.01, 1.0]
    """

    masked_inputs: ClassVar = [Masked("inputs", ("mask", "inputs_mask"), needed=False)]

    def __init__(
        self,
        *,
        learned_length: int | None = None,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        count_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(learned_length=learned_length)
        self.learned_length, self.count_padding = learned_length, count_padding
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)

    def build(self, input_shape: Shape) -> None:
        check_sequence("inputs", input_shape)
        if self.learned_length:
            self.embeddings = self.add_weight(
                (self.learned_length, input_shape[-1]),
                self.embeddings_initializer or keras.initializers.RandomNormal(stddev=0.3),
                regularizer=self.embeddings_regularizer,
                name="embeddings",
            )

    def call(
        self,
        inputs: Tensor,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
    ) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        mask, counted = as_mask(inputs_mask if mask is None else mask), positions is None
        if counted:
            length = ops.shape(x)[1]
            tokens = Tokens(None if self.count_padding else mask, segment_ids)
            positions = count_positions(tokens, length)
        if self.learned_length:
            encoding = self._learned(ops.cast(positions, "int32"), mask)
        elif counted:  # all rows draw on one table, since sines are slow
            table = sinusoids(ops.arange(length, dtype="int32"), x.shape[-1], wide_dtype(x))
            encoding = ops.take(table, positions, axis=0)
        else:
            encoding = sinusoids(positions, x.shape[-1], wide_dtype(x))
        return self.hand_on(x + ops.cast(encoding, x.dtype), mask)

    def _learned(self, positions: Tensor, mask: Tensor | None) -> Tensor:
        assert self.learned_length
        length = positions.shape[-1] if positions.shape else None
        found = f"{length} positions" if isinstance(length, int) else "later positions"
        if isinstance(length, int) and length <= self.learned_length:
            found = "later positions"
        return checked(
            ops.take(self.embeddings, ops.clip(positions, 0, self.learned_length - 1), axis=0),
            ops.expand_dims(all_of(positions >= self.learned_length, mask), -1),
            f"The input has {found}, but only {self.learned_length} are learned. Shorten it, or "
            "raise `learned_length`.",
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return self.sequence_spec(self.bind(args, kwargs))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.arguments(
            "learned_length", "embeddings_initializer", "embeddings_regularizer", "count_padding"
        )


def sinusoids(positions: Tensor, width: int, dtype: str = "float32") -> Tensor:
    """The paper's encoding of positions `(...)`, as `(..., width)`."""
    angles = _angles(positions, 10000.0 ** -(np.arange(width) // 2 * 2 / width), dtype)
    return ops.where(np.arange(width) % 2 == 0, ops.sin(angles), ops.cos(angles))


def rotate(x: Tensor, positions: Tensor, base: float) -> Tensor:
    """Rotary positions (Su et al. 2021): turn channels `i` and `i + d/2` by a position's angle.

    The dot product of two rotated vectors depends on the distance between their positions alone.
    `x` is `(B, H, T, d)` and `positions` is `(B or 1, T)`.
    """
    half = x.shape[-1] // 2
    angles = _angles(
        ops.expand_dims(positions, 1), base ** -(np.arange(half) / half), wide_dtype(x)
    )
    sin, cos = ops.cast(ops.sin(angles), x.dtype), ops.cast(ops.cos(angles), x.dtype)
    first, second = ops.split(x, 2, axis=-1)
    return ops.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def _angles(positions: Tensor, rates: np.ndarray, dtype: str) -> Tensor:
    # Half precision cannot tell position 257 from 256, so `dtype` is never narrower than float32.
    return ops.expand_dims(ops.cast(positions, dtype), -1) * ops.convert_to_tensor(rates, dtype)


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

    def table(self, causal: bool) -> Tensor:
        """Each head's score for each distance from `-MAX_DISTANCE` to `MAX_DISTANCE`."""
        reach = self.MAX_DISTANCE
        buckets = [self._bucket(distance, causal) for distance in range(-reach, reach + 1)]
        scores = ops.take(ops.transpose(self.embeddings), np.array(buckets, "int32"), axis=1)
        return ops.cast(scores, wide_dtype(scores))

    def _bucket(self, offset: int, causal: bool) -> int:
        """Near distances have a bucket each; far ones share, on a logarithmic scale."""
        count = self.BUCKETS if causal else self.BUCKETS // 2  # half for each direction
        first = count if offset > 0 and not causal else 0
        distance, exact = max(-offset, 0) if causal else abs(offset), count // 2
        if distance < exact:
            return first + distance
        far = math.log2(distance / exact) / math.log2(self.MAX_DISTANCE / exact)
        return first + min(exact + int(far * (count - exact)), count - 1)


def bias_at(table: Tensor, distances: Tensor) -> Tensor:
    """From a `RelativeBias`'s table, the scores `(B or 1, H, T, S)` of `(B or 1, 1, T, S)`."""
    return ops.take(ops.ravel(table), _entries(table, distances), axis=0)


def bias_gradient(table: Tensor, distances: Tensor, upstream: Tensor) -> Tensor:
    """The table's gradient, given that of the scores `(B, H, T, S)` that `bias_at` added to."""
    entries = ops.broadcast_to(_entries(table, distances), ops.shape(upstream))
    sums = ops.segment_sum(ops.ravel(upstream), ops.ravel(entries), math.prod(table.shape))
    return ops.reshape(sums, table.shape)


def _entries(table: Tensor, distances: Tensor) -> Tensor:
    (heads, size), reach = table.shape, RelativeBias.MAX_DISTANCE
    middles = np.arange(heads, dtype="int32").reshape(heads, 1, 1) * size + reach
    return ops.add(ops.clip(distances, -reach, reach), middles)
