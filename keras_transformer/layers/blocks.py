"""Section 3.1 of the paper: one layer of the encoder, and one of the decoder."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_sequence, register
from keras_transformer.layers.attention import Cache, MultiHeadAttention
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.linear import sibling_initializer
from keras_transformer.layers.normalization import Residual, make_norm


class _Block(keras.layers.Layer):
    """Self-attention and a feed-forward network, and the arguments that both blocks take."""

    def __init__(
        self,
        intermediate_dim: int,
        num_heads: int,
        *,
        dropout: float = 0.0,
        normalize_first: bool = False,
        key_dim: int | None = None,
        attention_dropout: float = 0.0,
        activation: Any = "relu",
        normalization: str = "layer",
        layer_norm_epsilon: float = 1e-5,
        sliding_window: int | None = None,
        num_key_value_heads: int | None = None,
        positions: str | None = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.num_heads, self.key_dim = num_heads, key_dim
        self.num_key_value_heads, self.use_bias = num_key_value_heads, use_bias
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.normalization, self.normalize_first = normalization, normalize_first
        self.layer_norm_epsilon = layer_norm_epsilon
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

        self.self_attention = self._attention(
            0, name="self_attention", sliding_window=sliding_window, positions=positions
        )
        self.self_attention_residual = self._residual("self_attention_residual")
        self.feed_forward = FeedForward(
            intermediate_dim,
            activation=activation,
            use_bias=use_bias,
            kernel_initializer=sibling_initializer(self.kernel_initializer, 1),
            dtype=self.dtype_policy,
            name="feed_forward",
        )
        self.feed_forward_residual = self._residual("feed_forward_residual")

    def _build_shared(self, shape: Shape) -> None:
        check_sequence("inputs", shape)
        self.self_attention.build(shape, shape)
        for layer in (self.self_attention_residual, self.feed_forward, self.feed_forward_residual):
            layer.build(shape)
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: shape[-1]})

    def _attend_to_self(
        self, x: Tensor, mask: Tensor | None, scores: bool, **masks: Any
    ) -> tuple[Tensor, Tensor | None]:
        y = self.self_attention_residual.prepare(x, mask)
        y = self.self_attention(
            y, y, query_mask=mask, value_mask=mask, return_attention_scores=scores, **masks
        )
        y, weights = y if scores else (y, None)
        return self.self_attention_residual(x, y, mask=mask), weights

    def _feed_forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        y = self.feed_forward(self.feed_forward_residual.prepare(x, mask))
        return self.feed_forward_residual(x, y, mask=mask)

    def _attention(self, index: int, **kwargs: Any) -> MultiHeadAttention:
        return MultiHeadAttention(
            self.num_heads,
            self.key_dim,
            dropout=self.attention_dropout,
            num_key_value_heads=self.num_key_value_heads,
            use_bias=self.use_bias,
            kernel_initializer=sibling_initializer(self.kernel_initializer, index),
            dtype=self.dtype_policy,
            **kwargs,
        )

    def _residual(self, name: str) -> Residual:
        policy, epsilon = self.dtype_policy, self.layer_norm_epsilon
        norm = make_norm(self.normalization, epsilon=epsilon, groups=self.num_heads, dtype=policy)
        return Residual(
            norm,
            dropout=self.dropout,
            normalize_first=self.normalize_first,
            dtype=policy,
            name=name,
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "intermediate_dim": self.feed_forward.intermediate_dim,
            "num_heads": self.num_heads,
            "dropout": self.dropout,
            "normalize_first": self.normalize_first,
            "key_dim": self.key_dim,
            "attention_dropout": self.attention_dropout,
            "activation": self.feed_forward.activation,
            "normalization": self.normalization,
            "layer_norm_epsilon": self.layer_norm_epsilon,
            "sliding_window": self.self_attention.sliding_window,
            "num_key_value_heads": self.num_key_value_heads,
            "positions": self.self_attention.positions,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


@register
class EncoderBlock(_Block):
    """Self-attention, then a feed-forward network, each inside Add & Norm.

    Args:
        intermediate_dim: The feed-forward network's inner width.
        num_heads: The number of attention heads.
        dropout: The share of each sublayer's output to drop while training.
        normalize_first: Normalise each sublayer's input (pre-norm) rather than the sum, as the
            paper does. A stack of such blocks needs one more norm at its end.
        attention_dropout: The share of attention weights to drop while training.
        normalization: "layer", "rms", "group" (a group of channels for each head, within one
            token) or "batch" (over the batch's real tokens, which mixes positions in training).
        layer_norm_epsilon: Added to the variance, in every kind of norm.
        key_dim, sliding_window, num_key_value_heads, positions: See `MultiHeadAttention`.
        activation, use_bias, kernel_initializer: See `FeedForward`.

    Call arguments:
        inputs: `(B, T, D)`.
        attention_mask: Broadcastable to `(B, T, T)`, True where a token may see another.
        return_attention_scores: Also return the attention weights, `(B, H, T, T)`.
        mask, inputs_mask: `(B, T)`, False at padding. Keras fills in one or the other.
        segment_ids: For packed rows, `(B, T)`: tokens see equal ids only.

    >>> tuple(EncoderBlock(32, 4)(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """

    def build(self, inputs_shape: Shape) -> None:
        self._build_shared(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        mask = inputs_mask if mask is None else mask
        x, weights = self._attend_to_self(
            inputs,
            mask,
            return_attention_scores,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
        )
        x = self._feed_forward(x, mask)
        return (x, weights) if return_attention_scores else x


@register
class DecoderBlock(_Block):
    """Causal self-attention, attention to the encoder's output, then a feed-forward network.

    It takes the arguments of `EncoderBlock`. Built without `memory`, it has no cross-attention,
    and is the block of a decoder-only language model.

    Call arguments, beside those of `EncoderBlock`:
        memory: The encoder's output, `(B, S, any width)`.
        memory_mask: `(B, S)`, False at padding. Keras fills it in.
        cross_attention_mask: Broadcastable to `(B, T, S)`.
        return_attention_scores: Return `(outputs, self weights, cross weights)` or, without
            `memory`, `(outputs, self weights)`.

    To generate, give `decode_step` one token at a time:

    >>> block = DecoderBlock(32, 4)
    >>> block.build((None, None, 8))
    >>> cache = block.empty_cache(batch_size=2)
    >>> for position in range(3):
    ...     outputs, cache = block.decode_step(ops.ones((2, 8)), position, cache)
    >>> tuple(outputs.shape)
    (2, 8)
    """

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build_shared(inputs_shape)
        self.has_memory = memory_shape is not None
        if memory_shape is not None:
            check_sequence("memory", memory_shape)
            self.cross_attention = self._attention(2, name="cross_attention")
            self.cross_attention.build(inputs_shape, memory_shape)
            self.cross_attention_residual = self._residual("cross_attention_residual")
            self.cross_attention_residual.build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        self._check_memory(memory)
        mask, scores = inputs_mask if mask is None else mask, return_attention_scores
        x, *weights = self._attend_to_self(
            inputs,
            mask,
            scores,
            attention_mask=attention_mask,
            segment_ids=segment_ids,
            use_causal_mask=True,
        )
        if memory is not None:
            y = self.cross_attention(
                self.cross_attention_residual.prepare(x, mask),
                memory,
                query_mask=mask,
                value_mask=memory_mask,
                attention_mask=cross_attention_mask,
                return_attention_scores=scores,
            )
            y, cross_weights = y if scores else (y, None)
            x = self.cross_attention_residual(x, y, mask=mask)
            weights.append(cross_weights)
        x = self._feed_forward(x, mask)
        return (x, *weights) if scores else x

    def empty_cache(self, batch_size: Tensor) -> Cache:
        """The cache for `decode_step` before any token."""
        return self.self_attention.empty_cache(batch_size)

    def cache_memory(self, memory: Tensor) -> Cache:
        """The encoder's output as `decode_step` takes it. Compute this once a sentence."""
        self._check_memory(memory)
        return self.cross_attention._cache_memory(memory)

    def decode_step(
        self,
        x: Tensor,
        position: Tensor,
        cache: Cache,
        memory: Cache | None = None,
        memory_mask: Tensor | None = None,
    ) -> tuple[Tensor, Cache]:
        """What `call` gives at `position`, from that token alone, and the longer cache.

        `x` is `(B, D)`, or `(B * K, D)` where `K` beams in a row share each sentence's memory.
        """
        self._check_memory(memory)
        x = ops.cast(x, self.compute_dtype)
        y = self.self_attention_residual.prepare(x)
        y, cache = self.self_attention.decode_step(y, position, cache)
        x = self.self_attention_residual(x, y)
        if memory is not None:
            y = self.cross_attention_residual.prepare(x)
            y = self.cross_attention._attend_to_memory(y, memory, memory_mask)
            x = self.cross_attention_residual(x, y)
        return self._feed_forward(x), cache

    def _check_memory(self, memory: object) -> None:
        if self.has_memory and memory is None:
            raise ValueError("This block was built with `memory`, so every call needs it.")
        if not self.has_memory and memory is not None:
            raise ValueError("This block was built without `memory`, so it cannot attend to one.")
