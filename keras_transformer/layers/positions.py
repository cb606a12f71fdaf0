"""Ways to tell attention where tokens are: added to the input, or applied to the scores."""

import math
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_transformer.layers.context import Context
from keras_transformer.layers.keras_support import signatures
from keras_transformer.layers.keras_support.base import MaskReader
from keras_transformer.layers.keras_support.unmasked import is_declared_unpadded
from keras_transformer.layers.keras_support.wiring import Masked
from keras_transformer.layers.masks import (
    Tokens,
    all_of,
    as_mask,
    count_positions,
    refuse_rounded_positions,
)
from keras_transformer.support import internals
from keras_transformer.support.backends import wide_dtype
from keras_transformer.support.common import Shape, Tensor, check_positive, check_sequence, register
from keras_transformer.support.refusals import checked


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
        given = next((x for x in (mask, inputs_mask) if x is not None), internals.mask_of(inputs))
        x, real = ops.cast(inputs, self.compute_dtype), as_mask(given)
        tokens, length = Tokens(real, segment_ids, positions), ops.shape(x)[1]
        if positions is None:
            positions = count_positions(
                Tokens(None if self.count_padding else real, segment_ids), length
            )
        x = self._add(x, positions, real, tokens, length)
        return self.hand_on(x, False if is_declared_unpadded(inputs, given) else real)

    def on_rows(self, x: Tensor, context: Context) -> Tensor:
        """The same inside a stack, where `x` is `(N, D)`."""
        layout, tokens = context.layout, context.pattern.queries
        positions = layout.for_each_row(context.positions(self.count_padding))
        real = None if tokens.mask is None else layout.for_each_row(tokens.mask)
        return self._add(
            x, positions, real, tokens, layout.length if context.step is None else None
        )

    def _add(
        self, x: Tensor, positions: Tensor, real: Tensor, tokens: Tokens, length: Tensor | None
    ) -> Tensor:
        """Positions that `tokens` do not give were counted, and are less than any `length`."""
        if self.learned_length:
            encoding = self._learned(ops.cast(positions, "int32"), real, length)
        elif tokens.positions is None and length is not None:  # sines are slow, so rows share them
            table = sinusoids(ops.arange(length, dtype="int32"), x.shape[-1], wide_dtype(x))
            encoding = ops.take(table, positions, axis=0)
        else:
            x = refuse_rounded_positions(x, tokens, absolute=True) if self.is_strict else x
            encoding = sinusoids(positions, x.shape[-1], wide_dtype(x))
        return x + ops.cast(encoding, x.dtype)

    def _learned(self, positions: Tensor, mask: Tensor | None, length: Tensor | None) -> Tensor:
        assert self.learned_length
        is_long = isinstance(length, int) and length > self.learned_length
        found = f"{length} positions" if is_long else "later positions"
        return checked(
            ops.take(self.embeddings, ops.clip(positions, 0, self.learned_length - 1), axis=0),
            ops.expand_dims(all_of(positions >= self.learned_length, mask), -1),
            f"The input has {found}, but only {self.learned_length} are learned. Shorten it, as a "
            "tokenizer's `max_length` does, or raise `learned_length`.",
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        if signatures.overrides(self, "call"):
            return keras.Operation.compute_output_spec(self, *args, **kwargs)
        given = self.bind(args, kwargs)
        outputs = keras.KerasTensor(given["inputs"].shape, self.compute_dtype)
        return self.hand_on(
            outputs, given["inputs_mask"] if given["mask"] is None else given["mask"]
        )


def sinusoids(positions: Tensor, width: int, dtype: str = "float32") -> Tensor:
    """The paper's encoding of positions `(...)`, as `(..., width)`."""
    angles = _angles(positions, 10000.0 ** -(np.arange(width) // 2 * 2 / width), dtype)
    return ops.where(np.arange(width) % 2 == 0, ops.sin(angles), ops.cos(angles))


def rotate(x: Tensor, positions: Tensor, base: float, scaling: Any = None) -> Tensor:
    """RoPE (Su et al. 2021): turn channels `i` and `i + d/2` by a position's angle.

    The dot product of two rotated vectors depends on the distance between their positions alone.
    `x` is `(B, H, T, d)` and `positions` is `(B or 1, T)`. `scaling` slows each rotation.
    """
    half = x.shape[-1] // 2
    rates = base ** -(np.arange(half) / half) / np.asarray(1 if scaling is None else scaling)
    rates = np.tile(rates, 2) * np.repeat([-1, 1], half)
    angles = _angles(ops.expand_dims(positions, 1), rates, wide_dtype(x))
    first, second = ops.split(x, 2, axis=-1)
    swapped = ops.concatenate([second, first], axis=-1)
    return x * ops.cast(ops.cos(angles), x.dtype) + swapped * ops.cast(ops.sin(angles), x.dtype)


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
    """From a table by distance, the scores `(B or 1, H, T, S)` of `(B or 1, 1, T, S)`."""
    return ops.take(ops.ravel(table), _entries(table, distances), axis=0)


def bias_gradient(table: Tensor, distances: Tensor, upstream: Tensor) -> Tensor:
    """The table's gradient, given that of the scores `(B, H, T, S)` that `bias_at` added to."""
    heads, size = ops.shape(table)
    entries = ops.broadcast_to(_entries(table, distances), ops.shape(upstream))
    sums = ops.segment_sum(ops.ravel(upstream), ops.ravel(entries), heads * size)
    return ops.reshape(sums, (heads, size))


def _entries(table: Tensor, distances: Tensor) -> Tensor:
    heads, size = ops.shape(table)
    middles = np.arange(heads, dtype="int32").reshape(heads, 1, 1)
    distances = ops.cast(ops.clip(distances, -(size // 2), size // 2), "int32")
    return distances + ops.convert_to_tensor(middles) * size + size // 2
