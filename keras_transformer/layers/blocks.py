"""Section 3.1 of the paper: one layer of the encoder, and one of the decoder."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_sequence, register
from keras_transformer.layers.attention import Memory, MultiHeadAttention
from keras_transformer.layers.base import MaskReader
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.kernels.cache import Cache, as_sequence
from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.masks import Tokens, as_mask, refuse_additive
from keras_transformer.layers.normalization import Residual, make_norm
from keras_transformer.layers.options import BlockOptions, takes_block_options
from keras_transformer.layers.recording import recording
from keras_transformer.layers.wiring import Masked

Sublayer = Callable[[Tensor], Tensor]


class Block(MaskReader):
    """Self-attention, perhaps attention to a memory, and a feed-forward network."""

    masked_inputs: ClassVar = [
        Masked("inputs", ("mask", "inputs_mask")),
        Masked("memory", ("memory_mask",)),
    ]

    @takes_block_options
    def __init__(self, intermediate_dim: int, num_heads: int, **kwargs: Any) -> None:
        options = BlockOptions.take(kwargs)
        super().__init__(**kwargs)
        self.intermediate_dim, self.num_heads, self.options = intermediate_dim, num_heads, options
        by_distance = options.only("positions", "rotary_base", "sliding_window")
        self.self_attention = self._attention(0, "self_attention", **by_distance)
        self.self_attention_residual = self._residual("self_attention_residual")
        self.feed_forward = FeedForward(
            intermediate_dim, activation=options.activation, **self._dense(1, "feed_forward")
        )
        self.feed_forward_residual = self._residual("feed_forward_residual")
        self.cross_attention: MultiHeadAttention | None = None

    def _forward(
        self,
        x: Tensor,
        attend_to_self: Sublayer,
        attend_to_memory: Sublayer | None,
        tokens: Tokens,
        causal: bool,
    ) -> Tensor:
        """Figure 1 of the paper, for a whole sequence and for a decoding step alike."""
        x = self.self_attention_residual.around(attend_to_self, x, tokens, causal)
        if attend_to_memory is not None:
            x = self.cross_attention_residual.around(attend_to_memory, x, tokens, causal)
        return self.feed_forward_residual.around(self.feed_forward, x, tokens, causal)

    def _run(
        self,
        inputs: Tensor,
        tokens: Tokens,
        attention_mask: Tensor | None,
        causal: bool,
        with_scores: bool,
        attend_to_memory: Sublayer | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        """What `call` does, once its arguments are sorted."""
        x = refuse_additive(ops.cast(inputs, self.compute_dtype), mask=tokens.mask)
        tokens = tokens._replace(mask=as_mask(tokens.mask))

        def attend_to_self(x: Tensor) -> Tensor:
            rules = {"attention_mask": attention_mask, "use_causal_mask": causal}
            return self.self_attention(x, x, **tokens.as_attention_arguments(), **rules)

        with recording(with_scores) as records:
            x = self._forward(x, attend_to_self, attend_to_memory, tokens, causal)
        x = self.hand_on(x, tokens.mask)
        return (x, *(record.weights for record in records)) if with_scores else x

    def empty_cache(self, batch_size: Tensor, length: Tensor | None = None) -> Cache:
        """The cache for `decode_step` before any token.

        By default it grows. Given the `length` that it must hold, it keeps one shape, so that a
        loop over `decode_step` compiles.
        """
        self.require_built("empty_cache")
        return self.self_attention.empty_cache(batch_size, length)

    def cache_memory(self, memory: Tensor) -> Memory:
        """The encoder's output as `decode_step` takes it. Compute this once a sentence."""
        self.require_built("cache_memory")
        return self._memory_attention(memory).cache_memory(memory)

    @as_sequence
    def decode_step(
        self,
        x: Tensor,
        position: Tensor,
        cache: Cache,
        memory: Memory | None = None,
        memory_mask: Tensor | None = None,
        **padding: Any,
    ) -> tuple[Tensor, Cache]:
        """What a causal `call` gives for more tokens, from those alone; and the next cache.

        Args:
            x: `(B, T, D)`, or one token as `(B, D)`. With `B * K` rows, `K` beams in turn share
                each sentence's memory.
            position: The first new token's: a number, or `(B,)`. A token at a negative position
                is padding, so a prompt with `n` pads on its left starts at `-n`.
            cache: From `empty_cache`, or from the step before.
            memory: From `cache_memory`.
            memory_mask: `(B, S)`, False at padding.
            padding: `mask`, `(B, T)`, marks pads between real tokens, for a cache of fixed length.
                `padded=False` promises that no position so far was negative, which saves a mask.
        """

        def attend_to_self(x: Tensor) -> Tensor:
            nonlocal cache
            y, cache = self.self_attention.decode_step(x, position, cache, **padding)
            return y

        attend_to_memory = None
        if attention := self._memory_attention(memory):
            masks = {"mask": memory_mask, "query_mask": padding.get("mask")}
            attend_to_memory = partial(attention.attend_to_memory, memory=memory, **masks)
        return self._forward(x, attend_to_self, attend_to_memory, Tokens(), True), cache

    def _memory_attention(self, memory: object) -> Any:
        """The cross-attention, if any, which a call must have a memory for."""
        if self.cross_attention is not None and memory is None:
            raise ValueError("This block was built with `memory`, so every call needs it.")
        if self.cross_attention is None and memory is not None:
            raise ValueError("This block was built without `memory`, so it cannot attend to one.")
        return self.cross_attention

    def _build(self, shape: Shape, memory_shape: Shape | None = None) -> None:
        check_sequence("inputs", shape)
        self.self_attention.build(shape, shape)
        for layer in (self.self_attention_residual, self.feed_forward, self.feed_forward_residual):
            layer.build(shape)
        if memory_shape is not None:
            check_sequence("memory", memory_shape)
            self.cross_attention = self._attention(2, "cross_attention")
            self.cross_attention.build(shape, memory_shape)
            self.cross_attention_residual = self._residual("cross_attention_residual")
            self.cross_attention_residual.build(shape)
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: shape[-1]})

    def _attention(self, index: int, name: str, **by_distance: Any) -> MultiHeadAttention:
        heads = self.options.only("key_dim", "num_key_value_heads")
        dropout = self.options.attention_dropout
        return MultiHeadAttention(
            self.num_heads, dropout=dropout, **heads, **by_distance, **self._dense(index, name)
        )

    def _dense(self, index: int, name: str) -> dict[str, Any]:
        """The arguments of a part that has projections."""
        initializer = sibling_initializer(self.options.kernel_initializer, index)
        shared = self.options.only("use_bias", "kernel_regularizer")
        return {"kernel_initializer": initializer, **shared, **self.part(name)}

    def _residual(self, name: str) -> Residual:
        norm = make_norm(self.options, self.num_heads, **self.part("norm"))
        return Residual(norm, **self.options.only("dropout", "normalize_first"), **self.part(name))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        call = self.bind(args, kwargs)
        outputs = self.sequence_spec(call)
        return (outputs, *self.weights_specs(call)) if call["return_attention_scores"] else outputs

    def weights_specs(self, call: dict[str, Any]) -> list[keras.KerasTensor]:
        """The shapes of the attention weights, for these arguments of `call`."""
        inputs, memory = call["inputs"], call.get("memory")
        seen = [inputs, memory] if self._memory_attention(memory) else [inputs]
        return [self.self_attention.weights_spec(inputs, x) for x in seen]

    def get_config(self) -> dict[str, Any]:
        sizes = self.arguments("intermediate_dim", "num_heads")
        return super().get_config() | sizes | self.options.get_config()


@register
class EncoderBlock(Block):
    """Self-attention, then a feed-forward network, each inside Add & Norm.

    Args:
        intermediate_dim: The feed-forward network's inner width.
        num_heads: The number of attention heads.
        dropout: The share of each sublayer's output to drop while training.
        normalize_first: Normalise each sublayer's input (pre-norm) rather than the sum, as the
            paper does. A stack of such blocks needs one more norm at its end, as `Encoder` has.
        attention_dropout: The share of attention weights to drop while training.
        normalization: "layer", "rms", "group" (a group of channels for each head, within one
            token) or "batch" (over the batch's real tokens; if causal, over those no later).
        layer_norm_epsilon: Added to the variance, in every kind of norm.
        key_dim, sliding_window, num_key_value_heads, positions, rotary_base: See
            `MultiHeadAttention`.
        activation, use_bias, kernel_initializer, kernel_regularizer: See `FeedForward`.

    Call arguments:
        inputs: `(B, T, D)`.
        attention_mask: Broadcastable to `(B, T, T)`, True where a token may see another.
        return_attention_scores: Also return the attention weights, `(B, H, T, T)`.
        mask, inputs_mask: `(B, T)`, False at padding. Keras fills in one or the other.
            `mask=False` says that there is no padding.
        segment_ids, use_causal_mask, positions: See `MultiHeadAttention`.

    >>> tuple(EncoderBlock(32, 4)(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """

    def build(self, inputs_shape: Shape) -> None:
        self._build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        use_causal_mask: bool = False,
        positions: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        tokens = Tokens(inputs_mask if mask is None else mask, segment_ids, positions)
        return self._run(inputs, tokens, attention_mask, use_causal_mask, return_attention_scores)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


@register
class DecoderBlock(Block):
    """Causal self-attention, attention to the encoder's output, then a feed-forward network.

    It takes the arguments of `EncoderBlock`. Built without `memory`, it has no cross-attention,
    and is the block of a decoder-only language model.

    Call arguments, beside those of `EncoderBlock`:
        memory: The encoder's output, `(B, S, any width)`.
        memory_mask: `(B, S)`, False at padding. Keras fills it in.
        cross_attention_mask: Broadcastable to `(B, T, S)`.
        use_causal_mask: True by default. DETR's decoder, for one, does without.
        return_attention_scores: Return `(outputs, self weights, cross weights)` or, without
            `memory`, `(outputs, self weights)`.

    To generate, give `decode_step` a prompt, and then one token at a time:

    >>> block = DecoderBlock(32, 4)
    >>> block.build((None, None, 8))
    >>> outputs, cache = block.decode_step(ops.ones((2, 3, 8)), 0, block.empty_cache(2))
    >>> outputs, cache = block.decode_step(ops.ones((2, 8)), 3, cache)
    >>> tuple(outputs.shape)
    (2, 8)
    """

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build(inputs_shape, memory_shape)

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
        use_causal_mask: bool = True,
        positions: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        tokens = Tokens(inputs_mask if mask is None else mask, segment_ids, positions)
        attend_to_memory = None
        if attention := self._memory_attention(memory):
            attend_to_memory = partial(
                attention,
                value=memory,
                query_mask=False if tokens.mask is None else tokens.mask,
                value_mask=False if memory_mask is None else memory_mask,
                key_mask=False,
                attention_mask=cross_attention_mask,
            )
        scores = return_attention_scores
        return self._run(inputs, tokens, attention_mask, use_causal_mask, scores, attend_to_memory)

    def compute_output_shape(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> Shape:
        return inputs_shape
