"""Section 3.1 of the paper: one layer of the encoder, and one of the decoder."""

from keras_transformer.layers.context import Context
from keras_transformer.layers.keras_support.blocks import BlockLayer
from keras_transformer.layers.keras_support.calls import DecoderCall, EncoderCall
from keras_transformer.layers.kernels.cache import Cache
from keras_transformer.support.common import Tensor, register


class Block(BlockLayer):
    """Self-attention, perhaps attention to a memory, and a feed-forward network.

    keras_support/blocks.py makes these parts, and the `call` in keras_support/calls.py leads here.
    """

    def forward(
        self, x: Tensor, context: Context, cache: Cache | None = None
    ) -> tuple[Tensor, Cache | None]:
        """Figure 1 of the paper, for training, for a prompt and for one more token alike.

        `x` is `(N, D)`, a row for each token. Each sublayer stands inside its own Add & Norm.
        """
        y = self.self_attention_residual.before(x, context)
        y, cache = context.attend(self.self_attention, y, cache)
        x = self.self_attention_residual.after(x, y, context)

        if self.cross_attention is not None:
            y = self.cross_attention_residual.before(x, context)
            y, _ = context.cross.attend(self.cross_attention, y)
            x = self.cross_attention_residual.after(x, y, context)

        y = self.feed_forward_residual.before(x, context)
        y = context.apply(self.feed_forward, y)
        return self.feed_forward_residual.after(x, y, context), cache


@register
class EncoderBlock(EncoderCall, Block):
    """Self-attention, then a feed-forward network, each inside Add & Norm.

    Args:
        intermediate_dim: The feed-forward network's inner width.
        num_heads: The number of attention heads.
        dropout: The share of each sublayer's output to drop while training.
        normalize_first: Normalise each sublayer's input (pre-norm) rather than the sum, as the
            paper does. A stack of such blocks needs one more norm at its end, as `Encoder` has.
        attention_dropout: The share of attention weights to drop while training.
        normalization: "layer", "rms" (RMSNorm), "group" (a group of channels for each head, within
            one token) or "batch" (over the batch's real tokens; if causal, over those no later).
        layer_norm_epsilon: Added to the variance, in every kind of norm.
        key_dim, sliding_window, num_key_value_heads, positions, rotary_base, rotary_scaling: See
            `MultiHeadAttention`.
        activation, use_bias, kernel_initializer, kernel_regularizer: See `FeedForward`.
        attention, feed_forward: A layer of your own, a copy of which becomes the self-attention or
            the feed-forward network. A network keeps the KV cache if it says `per_token = True`.
            See docs/custom_parts.md.

    Call arguments:
        inputs: `(B, T, D)`.
        attention_mask: Broadcastable to `(B, T, T)`, True where a token may see another.
        attention_bias: `(B, T, T)` or `(B, H, T, T)`, added to self-attention's scores.
        return_attention_scores: Also return the attention weights, `(B, H, T, T)`.
        mask, inputs_mask: `(B, T)`, False at padding. Keras fills in one or the other.
            `mask=False` says that there is no padding.
        segment_ids, use_causal_mask, positions: See `MultiHeadAttention`.

    >>> from keras import ops
    >>> tuple(EncoderBlock(32, 4)(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """


@register
class DecoderBlock(DecoderCall, Block):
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

    To generate, give `decode_step` a prompt (the prefill), and then one token at a time:

    >>> from keras import ops
    >>> block = DecoderBlock(32, 4)
    >>> block.build((None, None, 8))
    >>> outputs, cache = block.decode_step(ops.ones((2, 3, 8)), 0, block.empty_cache(2))
    >>> outputs, cache = block.decode_step(ops.ones((2, 8)), 3, cache)
    >>> tuple(outputs.shape)
    (2, 8)
    """
