"""Section 3.2.2 of the paper: multi-head attention."""

from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_transformer import internals
from keras_transformer._common import (
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_sequence,
    register,
)
from keras_transformer.layers.base import MaskReader, Projections
from keras_transformer.layers.dot_product import check_same_length
from keras_transformer.layers.kernels.attention import attend, whole_matrices
from keras_transformer.layers.kernels.cache import Cache, Step, as_sequence, empty_cache
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.kernels.linear import join_heads, project_to_heads, reshape_rows
from keras_transformer.layers.masks import (
    Pattern,
    Tokens,
    all_of,
    as_mask,
    count_from,
    refuse_additive,
)
from keras_transformer.layers.patterns import pattern_of_call, rotary_positions
from keras_transformer.layers.positions import RelativeBias, rotate
from keras_transformer.layers.recording import is_recording, record, recording
from keras_transformer.layers.wiring import Masked

Memory = tuple[Tensor, Tensor]  # keys and values, each (B, key/value heads, S, key_dim)


@register
class MultiHeadAttention(MaskReader, Projections):
    """Attention in `num_heads` subspaces at once, called as Keras's layer of that name is.

    Its memory is linear in the length, unless a call asks for the scores.

    Args:
        num_heads: The number of heads, `H`.
        key_dim: The width of a head. By default `D / H`.
        dropout: The share of attention weights to drop while training.
        sliding_window: Position i sees j only where `|i - j| < sliding_window`. Time is then
            linear in the length too.
        num_key_value_heads: Fewer heads for keys and values than for queries (grouped-query
            attention), which shrinks the cache.
        positions: "rotary" or "relative", to make the scores depend on distance.
        rotary_base: The slowest rotation takes about `2 pi rotary_base` positions for a turn.
        use_bias: Whether the projections have biases.
        kernel_initializer, kernel_regularizer: For their kernels, as in `Dense`.
        count_padding: Count positions from a row's first place, even if it holds padding.

    Call arguments:
        query: `(B, T, D)`.
        value: `(B, S, any width)`.
        key: `(B, S, any width)`. By default `value`.
        query_mask, value_mask, key_mask: False at padding. Keras fills these in.
        attention_mask: Broadcastable to `(B, T, S)`, or `(B, H, T, S)`.
        return_attention_scores: Also return the weights, `(B, H, T, S)`.
        use_causal_mask: Hide later positions.
        segment_ids: For self-attention over packed rows, `(B, T)`: tokens see equal ids only.
        mask: Another name for `value_mask`. False turns off all of Keras's masks.
        positions: For self-attention, `(B, T)` or `(T,)` in place of 0, 1, 2, ... Rotary
            positions may be any numbers, such as timestamps.

    >>> targets, memory = ops.ones((2, 3, 8)), ops.ones((2, 5, 12))
    >>> outputs, weights = MultiHeadAttention(4, 2)(targets, memory, return_attention_scores=True)
    >>> tuple(outputs.shape), tuple(weights.shape)
    ((2, 3, 8), (2, 4, 3, 5))
    """

    masked_inputs: ClassVar = [
        Masked("query", ("query_mask",), needed=False),
        Masked("value", ("value_mask", "key_mask", "mask")),
    ]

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
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        count_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(num_heads=num_heads, key_dim=key_dim, sliding_window=sliding_window)
        check_positive(num_key_value_heads=num_key_value_heads, rotary_base=rotary_base)
        check_choice("positions", positions, (None, "rotary", "relative"))
        self.num_heads, self.key_dim = num_heads, key_dim
        self.num_key_value_heads = num_key_value_heads or num_heads
        if num_heads % self.num_key_value_heads:
            raise ValueError(
                f"`num_key_value_heads` ({num_key_value_heads}) must divide `num_heads` "
                f"({num_heads})."
            )
        self.positions, self.rotary_base, self.count_padding = positions, rotary_base, count_padding
        self.sliding_window, self.use_bias = sliding_window, use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.dropout = Dropout(dropout, **self.part("dropout"))
        self.relative_bias: RelativeBias | None = None  # a stack sets one that its blocks share

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        key_shape = key_shape or value_shape
        for name, shape in (("query", query_shape), ("value", value_shape), ("key", key_shape)):
            check_sequence(name, shape)
        self.head_dim = self._choose_head_dim(query_shape[-1])
        all_heads = self.num_heads * self.head_dim
        shared_heads = self.num_key_value_heads * self.head_dim
        self.query_dense = self.linear(0, "query", query_shape[-1], all_heads)  # W^Q of each head
        self.key_dense = self.linear(1, "key", key_shape[-1], shared_heads)  # W^K
        self.value_dense = self.linear(2, "value", value_shape[-1], shared_heads)  # W^V
        self.output_dense = self.linear(3, "output", all_heads, query_shape[-1])  # W^O
        if self.positions == "relative" and self.relative_bias is None:
            self.relative_bias = RelativeBias(self.num_heads, **self.part("relative_bias"))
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
        mask: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        key = value if key is None else key
        check_same_length(key.shape[1], value.shape[1])
        pattern = pattern_of_call(
            self,
            query,
            key,
            Tokens(_query_mask(query, value, query_mask, mask), segment_ids, positions),
            None if mask is False else all_of(mask, value_mask, key_mask),
            attention_mask,
            use_causal_mask,
        )
        query_positions, key_positions = rotary_positions(self, query, key, pattern)

        queries = self._heads(self.query_dense, query, query_positions)  # (B, H, T, d)
        keys = self._heads(self.key_dense, key, key_positions)  # (B, H, S, d)
        values = self._heads(self.value_dense, value)
        with recording(return_attention_scores) as records:
            outputs = self._attend(queries, keys, values, pattern, use_causal_mask, training)

        padding = {"query_mask": query_mask, "value_mask": value_mask, "key_mask": key_mask}
        outputs = refuse_additive(outputs, attention_mask=attention_mask, mask=mask, **padding)
        outputs = self.hand_on(outputs, pattern.queries.mask)
        return (outputs, records[0].weights) if return_attention_scores else outputs

    def _heads(self, dense: keras.Layer, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """`x W_i` for every head `i`: from `(B, T, D)` to `(B, H, T, d)`."""
        heads = project_to_heads(dense, x, self.head_dim)
        return heads if positions is None else rotate(heads, positions, self.rotary_base)

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        pattern: Pattern,
        causal: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        """Training, a prompt, one cached token and cross-attention all end here."""
        extras: dict[str, Any] = {
            "bias_table": None if self.relative_bias is None else self.relative_bias.table(causal),
            "dropout": self.dropout.draw(training),
            "with_weights": is_recording(),
        }
        heads, weights = attend(queries, keys, values, pattern, **extras)  # each is equation 1
        record(self, weights)
        return self.output_dense(join_heads(heads))  # Concat(head_1, ..., head_h) W^O

    def empty_cache(self, batch_size: Tensor, length: Tensor | None = None) -> Cache:
        """The cache for `decode_step` before any token. It grows, unless given a `length`."""
        self.require_built("empty_cache")
        heads, dtype = self.num_key_value_heads, self.compute_dtype
        return empty_cache(batch_size, heads, length, self.head_dim, dtype)

    @as_sequence
    def decode_step(
        self, x: Tensor, position: Tensor, cache: Cache, **padding: Any
    ) -> tuple[Tensor, Cache]:
        """Causal self-attention for more tokens, and the next cache. See `DecoderBlock`'s."""
        step = Step.at(position, **padding)
        positions = (
            count_from(step.position, ops.shape(x)[1]) if self.positions == "rotary" else None
        )
        queries = self._heads(self.query_dense, x, positions)
        keys, values = self._heads(self.key_dense, x, positions), self._heads(self.value_dense, x)
        cache, keys, values, pattern = cache.extend(keys, values, step, self.sliding_window)
        return self._attend(queries, keys, values, pattern, causal=True), cache

    def cache_memory(self, memory: Tensor) -> Memory:
        """The keys and values of a `(B, S, width)` memory, for `attend_to_memory`."""
        self.require_built("cache_memory")
        if self.positions or self.sliding_window:
            raise ValueError("Only attention without positions or a window can cache a memory.")
        return self._heads(self.key_dense, memory), self._heads(self.value_dense, memory)

    def attend_to_memory(
        self,
        x: Tensor,
        memory: Memory,
        mask: Tensor | None = None,
        query_mask: Tensor | None = None,
    ) -> Tensor:
        """Cross-attention for `(B * K, T, D)`, where `K` rows in turn share a memory and `mask`."""
        # The beams of one sentence are its queries, so its keys are stored once.
        sentences = ops.shape(memory[0])[0]
        queries = self._heads(self.query_dense, ops.reshape(x, (sentences, -1, x.shape[-1])))
        if query_mask is not None:
            query_mask = ops.reshape(as_mask(query_mask), (sentences, -1))
        pattern = Pattern(Tokens(query_mask), Tokens(as_mask(mask)))
        with whole_matrices():
            outputs = self._attend(queries, *memory, pattern)
        return reshape_rows(refuse_additive(outputs, memory_mask=mask), x, *ops.shape(x)[1:])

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

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> Shape:
        return query_shape

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        call = self.bind(args, kwargs)
        query, value = call["query"], call["value"]
        outputs = keras.KerasTensor(query.shape, self.compute_dtype)
        outputs = self.hand_on(outputs, _query_mask(query, value, call["query_mask"], call["mask"]))
        if call["return_attention_scores"]:
            return outputs, self.weights_spec(query, value)
        return outputs

    def weights_spec(self, query: Tensor, value: Tensor) -> keras.KerasTensor:
        shape = query.shape[0], self.num_heads, query.shape[1], value.shape[1]
        return keras.KerasTensor(shape, self.compute_dtype)

    def compute_mask(self, query: Tensor, previous_mask: Any = None) -> Tensor | None:
        return None if previous_mask is False else internals.mask_of(query)  # `mask` is the keys'

    def save_own_variables(self, store: Any) -> None:
        store["num_heads"] = np.array(self.num_heads)  # the kernels' shapes do not tell

    def load_own_variables(self, store: Any) -> None:
        stored = int(np.array(store["num_heads"])) if "num_heads" in list(store.keys()) else None
        if stored not in (None, self.num_heads):
            raise ValueError(
                f"The weights are for {stored} heads, but `{self.name}` has {self.num_heads}."
            )

    def get_config(self) -> dict[str, Any]:
        arguments = self.arguments(
            *("num_heads", "key_dim", "num_key_value_heads", "sliding_window"),
            *("positions", "rotary_base", "count_padding"),
            *("use_bias", "kernel_initializer", "kernel_regularizer"),
        )
        return super().get_config() | arguments | {"dropout": self.dropout.rate}


def _query_mask(query: Tensor, value: Tensor, query_mask: Any, mask: Any) -> Tensor | None:
    if mask is False:
        return None
    return as_mask(mask if query_mask is None and query is value else query_mask)
