"""Section 3.2.2 of the paper: multi-head attention."""

from typing import Any, Self

import keras
from keras import ops

from keras_transformer._common import (
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_sequence,
    register,
)
from keras_transformer.layers.dot_product import check_same_length, masked_softmax, scaled_scores
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.linear import Linear, sibling_initializer
from keras_transformer.layers.positions import RelativeBias, rotate
from keras_transformer.layers.window import AllPairs, Chunks

Cache = tuple[Tensor, Tensor]  # keys and values, each (B, key/value heads, length, key_dim)


@register
class MultiHeadAttention(keras.layers.Layer):
    """Attention in `num_heads` subspaces at once, called as Keras's layer of that name is.

    Args:
        num_heads: The number of heads, `H`.
        key_dim: The width of a head. By default `D / H`.
        dropout: The share of attention weights to drop while training.
        sliding_window: Position i sees j only where `|i - j| < sliding_window`. Time and memory
            are then linear in the length, unless a call passes `attention_mask` or asks for
            the scores.
        num_key_value_heads: Fewer heads for keys and values than for queries (grouped-query
            attention), which shrinks the cache.
        positions: "rotary" or "relative", to make the scores depend on distance.
        use_bias: Whether the projections have biases.
        kernel_initializer: How their kernels start.

    Call arguments:
        query: `(B, T, D)`.
        value: `(B, S, any width)`.
        key: `(B, S, any width)`. By default `value`.
        query_mask, value_mask, key_mask: False at padding. Keras fills these in.
        attention_mask: Broadcastable to `(B, T, S)`, or `(B, H, T, S)`.
        return_attention_scores: Also return the weights, `(B, H, T, S)`.
        use_causal_mask: Hide later positions.
        segment_ids: For self-attention over packed rows, `(B, T)`: tokens see equal ids only.

    >>> targets, memory = ops.ones((2, 3, 8)), ops.ones((2, 5, 12))
    >>> outputs, weights = MultiHeadAttention(4, 2)(targets, memory, return_attention_scores=True)
    >>> tuple(outputs.shape), tuple(weights.shape)
    ((2, 3, 8), (2, 4, 3, 5))
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int | None = None,
        *,
        dropout: float = 0.0,
        sliding_window: int | None = None,
        num_key_value_heads: int | None = None,
        positions: str | None = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(num_heads=num_heads, key_dim=key_dim, sliding_window=sliding_window)
        check_positive(num_key_value_heads=num_key_value_heads)
        check_choice("positions", positions, (None, "rotary", "relative"))
        self.num_heads, self.key_dim = num_heads, key_dim
        self.num_key_value_heads = num_key_value_heads or num_heads
        if num_heads % self.num_key_value_heads:
            raise ValueError(
                f"`num_key_value_heads` ({num_key_value_heads}) must divide `num_heads` "
                f"({num_heads})."
            )
        self.sliding_window, self.positions, self.use_bias = sliding_window, positions, use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy)
        self.relative_bias: RelativeBias | None = None  # a model may set one that layers share
        self.supports_masking = True

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        key_shape = key_shape or value_shape
        for name, shape in (("query", query_shape), ("value", value_shape), ("key", key_shape)):
            check_sequence(name, shape)
        self.head_dim = self._choose_head_dim(query_shape[-1])
        all_heads = self.num_heads * self.head_dim
        shared_heads = self.num_key_value_heads * self.head_dim
        self.query_dense = self._linear(0, "query", query_shape[-1], all_heads)
        self.key_dense = self._linear(1, "key", key_shape[-1], shared_heads)
        self.value_dense = self._linear(2, "value", value_shape[-1], shared_heads)
        self.output_dense = self._linear(3, "output", all_heads, query_shape[-1])
        if self.positions == "relative" and self.relative_bias is None:
            self.relative_bias = RelativeBias(self.num_heads, dtype=self.dtype_policy)
        if self.relative_bias is not None and not self.relative_bias.built:
            self.relative_bias.build()

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        segment_ids: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        key = value if key is None else key
        check_same_length(key.shape[1], value.shape[1])
        lengths = ops.shape(query)[1], ops.shape(key)[1]
        pairs: AllPairs | Chunks
        whole = attention_mask is not None or return_attention_scores
        if self.sliding_window and not whole and Chunks.can_split(*lengths):
            pairs = Chunks(*lengths, self.sliding_window, use_causal_mask)
        else:
            pairs = AllPairs(*lengths)

        # A query sees the keys of its own segment. Padding is in no segment.
        query_segments = pairs.queries(_segments(query, segment_ids, query_mask))  # (B, T, 1)
        key_segments = pairs.keys(_segments(key, segment_ids, value_mask, key_mask))  # (B, S, 1)
        visible = ops.equal(query_segments, ops.swapaxes(key_segments, 1, 2)) & (query_segments > 0)
        if use_causal_mask:
            visible &= pairs.offsets <= 0
        if self.sliding_window:
            visible &= ops.abs(pairs.offsets) < self.sliding_window
        visible = visible[:, None]  # (B, 1, T, S)
        if attention_mask is not None:
            visible = visible & _with_head_axis(attention_mask, *lengths)

        queries = self._split_heads(pairs.queries(self.query_dense(query)))  # (B, H, T, D/H)
        keys = self._split_heads(pairs.keys(self.key_dense(key)))
        values = self._split_heads(pairs.keys(self.value_dense(value)))
        if self.positions == "rotary":
            queries = rotate(queries, -pairs.offsets[:, 0])  # both counted from the first key
            keys = rotate(keys, pairs.offsets[0] - pairs.offsets[0, 0])
        heads, weights = self._attend(
            queries, keys, values, visible, pairs.offsets, use_causal_mask
        )
        outputs = self.output_dense(pairs.outputs(self._join_heads(heads)))
        return (outputs, weights) if return_attention_scores else outputs

    def empty_cache(self, batch_size: Tensor) -> Cache:
        """The cache for `decode_step` before any token."""
        shape = (batch_size, self.num_key_value_heads, 0, self.head_dim)
        return ops.zeros(shape, self.compute_dtype), ops.zeros(shape, self.compute_dtype)

    def decode_step(self, x: Tensor, position: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        """Causal self-attention for one more token, `(B, D)`. Returns the longer cache too."""
        query = ops.reshape(self.query_dense(x), (-1, self.num_heads, 1, self.head_dim))
        shape = (-1, self.num_key_value_heads, 1, self.head_dim)
        key, value = ops.reshape(self.key_dense(x), shape), ops.reshape(self.value_dense(x), shape)
        if self.positions == "rotary":
            query, key = rotate(query, position), rotate(key, position)
        keys, values = ops.concatenate([cache[0], key], 2), ops.concatenate([cache[1], value], 2)
        if self.sliding_window:
            keys, values = keys[:, :, -self.sliding_window :], values[:, :, -self.sliding_window :]
        offsets = ops.arange(1 - ops.shape(keys)[2], 1, dtype="int32")[None]
        heads, _ = self._attend(query, keys, values, None, offsets, causal=True)
        heads = ops.reshape(heads, (-1, self.num_heads * self.head_dim))
        return self.output_dense(heads), (keys, values)

    def _cache_memory(self, memory: Tensor) -> Cache:
        """The keys and values of a `(B, S, width)` memory, for `_attend_to_memory`."""
        keys, values = self.key_dense(memory), self.value_dense(memory)
        return self._split_heads(keys), self._split_heads(values)

    def _attend_to_memory(self, x: Tensor, memory: Cache, mask: Tensor | None = None) -> Tensor:
        """Cross-attention for one token of each beam, `(B * K, D)`. `mask` is `(B, S)`."""
        # The beams of one sentence are its queries, so its keys are stored once.
        shape = (ops.shape(memory[0])[0], -1, self.num_heads, self.head_dim)
        queries = ops.transpose(ops.reshape(self.query_dense(x), shape), (0, 2, 1, 3))
        heads, _ = self._attend(queries, *memory, None if mask is None else mask[:, None, None])
        heads = ops.transpose(heads, (0, 2, 1, 3))  # (B, K, H, D/H)
        return self.output_dense(ops.reshape(heads, (-1, self.num_heads * self.head_dim)))

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        visible: Tensor | None,
        offsets: Tensor | None = None,
        causal: bool = False,
    ) -> tuple[Tensor, Tensor]:
        if (group := self.num_heads // self.num_key_value_heads) > 1:
            shared = [head // group for head in range(self.num_heads)]
            keys, values = ops.take(keys, shared, axis=1), ops.take(values, shared, axis=1)
        scores = scaled_scores(queries, keys)  # (B, H, T, S)
        if self.relative_bias is not None and offsets is not None:
            scores = ops.cast(scores, "float32") + self.relative_bias(offsets, causal=causal)
        weights = ops.cast(masked_softmax(scores, visible), values.dtype)
        return ops.matmul(self.dropout(weights), values), weights

    def _split_heads(self, x: Tensor) -> Tensor:
        batch, length, width = ops.shape(x)
        x = ops.reshape(x, (batch, length, width // self.head_dim, self.head_dim))
        return ops.transpose(x, (0, 2, 1, 3))

    def _join_heads(self, x: Tensor) -> Tensor:
        batch, _, length, _ = ops.shape(x)
        x = ops.transpose(x, (0, 2, 1, 3))
        return ops.reshape(x, (batch, length, self.num_heads * self.head_dim))

    def _choose_head_dim(self, width: int) -> int:
        if self.key_dim is None and width % self.num_heads:
            raise ValueError(
                f"{self.num_heads} heads do not divide the width, {width}. Change one of them, or "
                "give `key_dim`."
            )
        head_dim = self.key_dim or width // self.num_heads
        if self.positions == "rotary" and head_dim % 2:
            raise ValueError(f"Rotary positions need heads of even width, not {head_dim}.")
        return head_dim

    def _linear(self, index: int, name: str, inputs: int, units: int) -> Linear:
        layer = Linear(
            units,
            use_bias=self.use_bias,
            kernel_initializer=sibling_initializer(self.kernel_initializer, index),
            dtype=self.dtype_policy,
            name=name,
        )
        layer.build((None, inputs))
        return layer

    @classmethod
    def from_keras(cls, layer: keras.layers.MultiHeadAttention) -> Self:
        """A copy of a built `keras.layers.MultiHeadAttention`, with its weights."""
        if not layer.built:
            raise ValueError("The Keras layer has no weights yet. Call or build it first.")
        config = layer.get_config()
        sources = layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense
        query_width, key_width, value_width = (dense.kernel.shape[0] for dense in sources[:3])
        unsupported = {
            "value_dim": config["value_dim"] != config["key_dim"],
            "output_shape": tuple(layer.output_dense.kernel.shape[2:]) != (query_width,),
            "attention_axes": tuple(config["attention_axes"] or (1,)) != (1,),
            "use_gate": config.get("use_gate"),
        }
        if names := [name for name, found in unsupported.items() if found]:
            raise ValueError(f"This layer cannot copy Keras's with `{'`, `'.join(names)}` set.")
        shared = ("num_heads", "key_dim", "dropout", "sliding_window", "use_bias", "dtype")
        copy = cls(**{name: config[name] for name in shared})
        copy.build((None, None, query_width), (None, None, value_width), (None, None, key_width))
        targets = copy.query_dense, copy.key_dense, copy.value_dense, copy.output_dense
        for source, target in zip(sources, targets, strict=True):
            for theirs, ours in zip(source.weights, target.weights, strict=True):
                ours.assign(ops.reshape(theirs, ours.shape))
        return copy

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_heads": self.num_heads,
            "key_dim": self.key_dim,
            "dropout": self.dropout.rate,
            "sliding_window": self.sliding_window,
            "num_key_value_heads": self.num_key_value_heads,
            "positions": self.positions,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


def _segments(x: Tensor, *labels: Tensor | None) -> Tensor:
    """`(B, length, 1)`: the product of the segment ids and padding masks that are given."""
    segments = ops.ones(ops.shape(x)[:2], "int32")
    for label in labels:
        if label is not None:
            segments = segments * ops.cast(label, "int32")
    return segments[..., None]


def _with_head_axis(mask: Tensor, num_queries: Tensor, num_keys: Tensor) -> Tensor:
    for size, needed in zip(mask.shape[-2:], (num_queries, num_keys), strict=False):
        if isinstance(needed, int) and size not in (None, 1, needed):
            raise ValueError(
                f"`attention_mask` has shape {tuple(mask.shape)}, but there are {num_queries} "
                f"queries and {num_keys} keys. It must broadcast to (batch, queries, keys)."
            )
    mask = ops.cast(mask, "bool")
    return mask[:, None] if len(mask.shape) == 3 else mask
