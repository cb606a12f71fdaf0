"""Section 3.1 of the paper: the encoder and the decoder, each a stack of identical blocks."""

from typing import Any

from keras_transformer.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer.layers.context import Context
from keras_transformer.layers.keras_support.calls import DecoderCall, EncoderCall
from keras_transformer.layers.keras_support.stacks import StackLayer
from keras_transformer.layers.kernels.cache import Cache
from keras_transformer.support.common import Tensor, register


class Stack(StackLayer):
    """Positions, dropout, the blocks, and pre-norm's last norm.

    keras_support/stacks.py makes these parts, and the `call` in keras_support/calls.py leads here.
    """

    def forward(
        self, x: Tensor, context: Context, cache: list[Cache] | None = None
    ) -> tuple[Tensor, list[Cache] | None]:
        """`x` is `(N, D)`, a row for each token. Each block has a KV cache of its own."""
        if self.positions is not None:  # section 3.5
            x = context.apply(self.positions, x)
            context = context.without_positions()
        x = context.apply(self.dropout, x)

        caches: Any = list(cache) if cache else [None] * len(self.blocks)
        for i, block in enumerate(self.blocks):
            x, caches[i] = context.of_block(i).run(block, x, caches[i])

        if self.norm is not None:
            x = context.apply(self.norm, x)
        return x, caches if cache else None


@register
class Encoder(EncoderCall, Stack):
    """A stack of `EncoderBlock`s, from `(B, T, D)` to `(B, T, D)`.

    Args:
        num_layers: The number of blocks.
        positions: None; "sinusoidal" or "learned", added to the inputs; or "rotary" or "relative",
            applied in self-attention.
        learned_length, count_padding: See `PositionalEncoding`.
        dropout: Applies to the inputs too, once they have their positions.
        normalize_first: The stack then ends in a norm.
        block: A block of your own, of which each is then a copy. See docs/custom_parts.md.
        Others: See `EncoderBlock`.

    It is called as `EncoderBlock` is. The scores are a list, with each block's weights.

    >>> from keras import ops
    >>> tuple(Encoder(2, 32, 4, positions="sinusoidal")(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """

    block_class = EncoderBlock


@register
class Decoder(DecoderCall, Stack):
    """A stack of `DecoderBlock`s, called as `decoder(x)` or `decoder(x, memory)`.

    It takes the arguments of `Encoder`, and is called and decodes as `DecoderBlock` does. The
    scores are lists, with each block's weights.

    >>> from keras import ops
    >>> decoder = Decoder(2, 32, 4, positions="rotary")
    >>> tuple(decoder(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    >>> outputs, cache = decoder.decode_step(ops.ones((2, 3, 8)), 0, decoder.empty_cache(2, 16))
    """

    block_class = DecoderBlock
