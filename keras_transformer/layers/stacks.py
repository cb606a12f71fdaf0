"""Section 3.1 of the paper: the encoder and the decoder, each a stack of identical blocks."""

from typing import Any, ClassVar

from keras import ops

from keras_transformer._common import (
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_sequence,
    register,
)
from keras_transformer.layers.attention import Memory
from keras_transformer.layers.base import MaskReader
from keras_transformer.layers.blocks import Block, DecoderBlock, EncoderBlock
from keras_transformer.layers.kernels.cache import Cache, Step, as_sequence
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.layers.masks import Tokens, as_mask, count_from, refuse_additive
from keras_transformer.layers.normalization import make_norm, normalize
from keras_transformer.layers.options import BlockOptions, takes_block_options
from keras_transformer.layers.positions import PositionalEncoding, RelativeBias
from keras_transformer.layers.recording import recording

ADDED_POSITIONS = ("sinusoidal", "learned")
POSITIONS = (*ADDED_POSITIONS, "rotary", "relative")


class Stack(NotRecomputed, MaskReader):
    """Positions, dropout, the blocks, and pre-norm's last norm."""

    block_class: ClassVar[type[Block]]
    masked_inputs: ClassVar = Block.masked_inputs

    @takes_block_options
    def __init__(
        self,
        num_layers: int,
        intermediate_dim: int,
        num_heads: int,
        *,
        learned_length: int = 512,
        count_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        options = BlockOptions.take(kwargs)
        super().__init__(**kwargs)
        check_positive(num_layers=num_layers)
        check_choice("positions", options.positions, (None, *POSITIONS))
        self.num_layers, self.intermediate_dim, self.num_heads = (
            num_layers,
            intermediate_dim,
            num_heads,
        )
        self.options, self.learned_length, self.count_padding = (
            options,
            learned_length,
            count_padding,
        )

        self.positions = None
        if options.positions in ADDED_POSITIONS:
            self.positions = PositionalEncoding(
                learned_length=learned_length if options.positions == "learned" else None,
                count_padding=count_padding,
                **self.part("positions"),
            )
        self.dropout = Dropout(options.dropout, **self.part("dropout"))
        self.blocks = [self._block(index) for index in range(num_layers)]
        if options.positions == "relative":
            shared = RelativeBias(num_heads, **self.part("relative_bias"))
            for block in self.blocks:
                block.self_attention.relative_bias = shared
        self.norm = None
        if options.normalize_first:
            self.norm = make_norm(options, num_heads, **self.part("norm"))

    def _block(self, index: int) -> Block:
        options = self.options.replace(
            positions=None if self.positions else self.options.positions,
            kernel_initializer=sibling_initializer(self.options.kernel_initializer, index),
        )
        arguments = vars(options) | self.part(f"block_{index}")
        return self.block_class(self.intermediate_dim, self.num_heads, **arguments)

    def _build(self, shape: Shape, *memory_shape: Shape | None) -> None:
        check_sequence("inputs", shape)
        for block in self.blocks:
            block.build(shape, *memory_shape)
        for layer in filter(None, (self.positions, self.norm)):
            layer.build(shape)

    def _run(
        self, inputs: Tensor, tokens: Tokens, causal: bool, with_scores: bool, **arguments: Any
    ) -> Any:
        x = refuse_additive(ops.cast(inputs, self.compute_dtype), mask=tokens.mask)
        tokens = tokens._replace(mask=as_mask(tokens.mask))
        if self.positions is not None:
            x = self.positions(x, **tokens.as_arguments())
            tokens = tokens._replace(positions=None)
        x = self.dropout(x)
        with recording(with_scores) as records:
            for block in self.blocks:
                x = block(x, **tokens.as_arguments(), use_causal_mask=causal, **arguments)
        x = self.hand_on(self._finish(x, tokens, causal), tokens.mask)
        return (x, *self._by_kind([record.weights for record in records])) if with_scores else x

    def _finish(self, x: Tensor, tokens: Tokens, causal: bool) -> Tensor:
        return x if self.norm is None else normalize(self.norm, x, tokens, causal)

    def _by_kind(self, weights: list[Tensor]) -> list[list[Tensor]]:
        """Each block's self-attention weights, and then each one's cross-attention weights."""
        kinds = len(weights) // self.num_layers
        return [weights[kind::kinds] for kind in range(kinds)]

    def empty_cache(self, batch_size: Tensor, length: Tensor | None = None) -> list[Cache]:
        """As `DecoderBlock.empty_cache`, for all the blocks."""
        self.require_built("empty_cache")
        return [block.empty_cache(batch_size, length) for block in self.blocks]

    def cache_memory(self, memory: Tensor) -> list[Memory]:
        """As `DecoderBlock.cache_memory`, for all the blocks."""
        self.require_built("cache_memory")
        return [block.cache_memory(memory) for block in self.blocks]

    @as_sequence
    def decode_step(
        self,
        x: Tensor,
        position: Tensor,
        cache: list[Cache],
        memory: list[Memory] | None = None,
        memory_mask: Tensor | None = None,
        **padding: Any,
    ) -> tuple[Tensor, list[Cache]]:
        """As `DecoderBlock.decode_step`, through all the blocks."""
        position = Step.at(position).position
        if self.positions is not None:
            x = self.positions(x, positions=count_from(position, ops.shape(x)[1]), mask=False)
        caches = []
        for index, block in enumerate(self.blocks):
            seen = None if memory is None else memory[index]
            x, longer = block.decode_step(x, position, cache[index], seen, memory_mask, **padding)
            caches.append(longer)
        return self._finish(x, Tokens(), causal=True), caches

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        call = self.bind(args, kwargs)
        weights = [spec for block in self.blocks for spec in block.weights_specs(call)]
        outputs = self.sequence_spec(call)
        return (outputs, *self._by_kind(weights)) if call["return_attention_scores"] else outputs

    def get_config(self) -> dict[str, Any]:
        sizes = self.arguments("num_layers", "intermediate_dim", "num_heads", "learned_length")
        return (
            super().get_config()
            | sizes
            | self.arguments("count_padding")
            | self.options.get_config()
        )


@register
class Encoder(Stack):
    """A stack of `EncoderBlock`s, from `(B, T, D)` to `(B, T, D)`.

    Args:
        num_layers: The number of blocks.
        positions: None; "sinusoidal" or "learned", added to the inputs; or "rotary" or "relative",
            applied in self-attention.
        learned_length, count_padding: See `PositionalEncoding`.
        dropout: Applies to the inputs too, once they have their positions.
        normalize_first: The stack then ends in a norm.
        Others: See `EncoderBlock`.

    It is called as `EncoderBlock` is. The scores are a list, with each block's weights.

    >>> tuple(Encoder(2, 32, 4, positions="sinusoidal")(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """

    block_class = EncoderBlock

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
    ) -> Any:
        tokens = Tokens(inputs_mask if mask is None else mask, segment_ids, positions)
        return self._run(
            inputs, tokens, use_causal_mask, return_attention_scores, attention_mask=attention_mask
        )

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


@register
class Decoder(Stack):
    """A stack of `DecoderBlock`s, called as `decoder(x)` or `decoder(x, memory)`.

    It takes the arguments of `Encoder`, and is called and decodes as `DecoderBlock` does. The
    scores are lists, with each block's weights.

    >>> decoder = Decoder(2, 32, 4, positions="rotary")
    >>> tuple(decoder(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    >>> outputs, cache = decoder.decode_step(ops.ones((2, 3, 8)), 0, decoder.empty_cache(2, 16))
    """

    block_class = DecoderBlock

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
    ) -> Any:
        return self._run(
            inputs,
            Tokens(inputs_mask if mask is None else mask, segment_ids, positions),
            use_causal_mask,
            return_attention_scores,
            attention_mask=attention_mask,
            memory=memory,
            memory_mask=memory_mask,
            cross_attention_mask=cross_attention_mask,
        )

    def compute_output_shape(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> Shape:
        return inputs_shape
