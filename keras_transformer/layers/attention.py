"""Section 3.2.2 of the paper: multi-head attention."""

from typing import Any

import keras

from keras_transformer.layers.context import Context, KeysAndValues, Memory
from keras_transformer.layers.keras_support.attention import AttentionLayer
from keras_transformer.layers.kernels.attention import attend_with_each_head
from keras_transformer.layers.kernels.cache import Cache
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.positions import RelativeBias, rotate
from keras_transformer.layers.recording import record
from keras_transformer.support.common import Shape, Tensor, register


@register
class MultiHeadAttention(AttentionLayer):
    """Attention in `num_heads` subspaces at once, called as Keras's layer of that name is.

    Its memory is linear in the length, unless a call asks for the scores or gives a bias for them.

    Args:
        num_heads: The number of heads, `H`.
        key_dim: The width of a head, `d`. By default `D / H`.
        dropout: The share of attention weights to drop while training.
        sliding_window: Position i sees j only where `|i - j| < sliding_window`. Time is then
            linear in the length too.
        num_key_value_heads: Fewer heads for keys and values than for queries (grouped-query
            attention), which shrinks the KV cache.
        positions: "rotary" (RoPE) or "relative" (T5's bias), to make scores depend on distance.
        rotary_base: The slowest rotation takes about `2 pi rotary_base` positions for a turn.
        rotary_scaling: Divides the rotations' speeds, to reach a longer context: one number, or one
            for each of a head's `d / 2` pairs of channels.
        use_bias: Whether the projections have biases.
        kernel_initializer, kernel_regularizer: For their kernels, as in `Dense`.
        count_padding: Count positions from a row's first place, even if it holds padding.

    Call arguments:
        query: `(B, T, D)`.
        value: `(B, S, any width)`.
        key: `(B, S, any width)`. By default `value`.
        query_mask, value_mask, key_mask: False at padding. Keras fills these in.
        attention_mask: Broadcastable to `(B, T, S)`, or `(B, H, T, S)`. True where it may look.
        attention_bias: Of such a shape too, and added to the scores.
        return_attention_scores: Also return the weights, `(B, H, T, S)`.
        use_causal_mask: Hide later positions.
        segment_ids: For self-attention over packed rows, `(B, T)`: tokens see equal ids only.
        mask: Another name for `value_mask`. False says that nothing is padded.
        positions: For self-attention, `(B, T)` or `(T,)` in place of 0, 1, 2, ... Rotary
            positions may be any numbers, such as timestamps.

    >>> targets, memory = keras.ops.ones((2, 3, 8)), keras.ops.ones((2, 5, 12))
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
        rotary_base: float = 10_000,
        rotary_scaling: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        count_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads, self.key_dim = num_heads, key_dim
        self.num_key_value_heads = num_heads if num_key_value_heads is None else num_key_value_heads
        self.positions, self.rotary_base, self.count_padding = positions, rotary_base, count_padding
        self.sliding_window, self.use_bias = sliding_window, use_bias
        self.rotary_scaling = rotary_scaling
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.dropout = Dropout(dropout, **self.part("dropout"))
        self.relative_bias: RelativeBias | None = None  # a stack sets one that its blocks share
        self.check_arguments()

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        width, value_width, key_width = self.widths(query_shape, value_shape, key_shape)
        self.head_dim = self.key_dim or width // self.num_heads
        all_heads = self.num_heads * self.head_dim
        shared_heads = self.num_key_value_heads * self.head_dim
        self.query_dense = self.linear(0, "query", width, all_heads)  # every head's W^Q
        self.key_dense = self.linear(1, "key", key_width, shared_heads)  # W^K
        self.value_dense = self.linear(2, "value", value_width, shared_heads)  # W^V
        self.output_dense = self.linear(3, "output", all_heads, width)  # W^O
        if self.positions == "relative" and self.relative_bias is None:
            self.relative_bias = RelativeBias(self.num_heads, **self.part("relative_bias"))
        if self.relative_bias is not None and not self.relative_bias.built:
            self.relative_bias.build()

    def forward(
        self, x: Tensor, context: Context, cache: Cache | None = None
    ) -> tuple[Tensor, Cache | None]:
        """`Concat(head_1, ..., head_h) W^O` for the tokens `x`, `(N, D)`; and the next KV cache."""
        queries, keys, values = self.project(x, context)  # each (B, H, length, d)
        if self.positions == "rotary":
            query_positions, key_positions = context.rotary_positions()
            queries = rotate(queries, query_positions, self.rotary_base, self.rotary_scaling)
            keys = rotate(keys, key_positions, self.rotary_base, self.rotary_scaling)

        pattern = context.pattern._replace(window=self.sliding_window)  # who may see whom
        if cache is not None:  # the earlier tokens' keys and values join these
            cache, keys, values, pattern = cache.extend(
                keys, values, context.step, self.sliding_window
            )

        # Each head is equation 1, `scaled_dot_product_attention`.
        options = self.kernel_options(context)
        heads, weights = attend_with_each_head(queries, keys, values, pattern, **options)
        record(self, weights)
        return self.output_dense(context.layout.join_heads(heads)), cache

    def project(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        """Every head's queries, keys and values. In self-attention, all three come from `x`."""
        queries = context.layout.split_heads(self.query_dense(x), self.head_dim)
        memory = context.memory or Memory(x, x, context.layout)
        keys, values = self.project_memory(memory) if isinstance(memory, Memory) else memory
        return queries, keys, values

    def project_memory(self, memory: Memory) -> KeysAndValues:
        """Decoding does this once for the encoder's output, and keeps the result."""
        keys = memory.layout.split_heads(self.key_dense(memory.keys), self.head_dim)
        values = memory.layout.split_heads(self.value_dense(memory.values), self.head_dim)
        return keys, values

    def position_bias(self, distances: Tensor) -> Tensor | None:
        """Override this to add to the scores by distance, as ALiBi does. It keeps the KV cache.

        Args:
            distances: Floats `(B or 1, 1, T, S)`: each key's position minus each query's.

        Returns:
            Something that broadcasts to `(B, H, T, S)`, and depends on nothing but each distance.
        """
        return None
