"""Figure 1 of the paper: the Transformer."""

from collections.abc import Mapping
from typing import Any, ClassVar

from keras import ops

from keras_transformer.layers import Decoder, DecoderBlock, Encoder, EncoderBlock
from keras_transformer.layers.keras_support.stacks import POSITIONS
from keras_transformer.layers.kernels.cache import is_fixed
from keras_transformer.layers.kernels.linear import Linear
from keras_transformer.layers.masks import Tokens
from keras_transformer.models.options import ModelOptions
from keras_transformer.models.packed import unpack
from keras_transformer.models.protocol import Live, Nest, OutputWeights
from keras_transformer.models.token_model import AttentionWeights
from keras_transformer.models.translation import TranslationModel
from keras_transformer.support.common import Tensor, check_choice, check_positive, register

_TINY = {
    "num_layers": 4,
    "hidden_dim": 128,
    "num_heads": 4,
    "intermediate_dim": 256,
    "normalize_first": True,
}


@register
class Transformer(TranslationModel):
    """The encoder-decoder Transformer. With no options, it is the paper's base model.

    Args:
        vocabulary_size: The number of ids. Source, target and output share one matrix.
        num_layers: The number of blocks on each side.
        hidden_dim: The width, `D`.
        num_decoder_layers: Another depth for the decoder.
        target_vocabulary_size: Gives the target a vocabulary and matrix of its own.
        source_dim: The source is then `(B, S, source_dim)` floats. The zero rows that end it pad.
        dropout: The share of the embeddings, and of each sublayer's output, to drop in training.
        positions: "sinusoidal" or "learned", added to the embeddings; or "rotary" or "relative",
            applied in self-attention.
        learned_length: How many positions "learned" covers.
        tie_output: Whether the target's embedding matrix also gives the logits.
        output_bias: Whether the logits have a bias.
        pad_id, start_id, end_id: The special ids.
        scale, embeddings_initializer, embeddings_regularizer: See `TokenEmbedding`.
        block: An `EncoderBlock` or a `DecoderBlock` of your own for that side, or a pair.
        Others: See `Encoder`.

    >>> model = Transformer.from_preset("tiny", vocabulary_size=50)
    >>> tuple(model((ops.array([[5, 6, 7, 3]]), ops.array([[2, 8]]))).shape)
    (1, 2, 50)
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": _TINY,
        "tiny-long": {
            **_TINY,
            "num_decoder_layers": 3,
            "hidden_dim": 160,
            "num_heads": 5,
            "intermediate_dim": 320,
            "dropout": 0.2,
            "positions": "rotary",
        },
        "base": {},
        "big": {"hidden_dim": 1024, "num_heads": 16, "intermediate_dim": 4096, "dropout": 0.3},
    }

    @ModelOptions.in_signature
    def __init__(
        self,
        vocabulary_size: int,
        *,
        num_decoder_layers: int | None = None,
        target_vocabulary_size: int | None = None,
        source_dim: int | None = None,
        pad_id: int = 0,
        start_id: int = 2,
        end_id: int = 3,
        count_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        options = ModelOptions.take(kwargs)
        ids = {"pad_id": pad_id, "start_id": start_id, "end_id": end_id}
        super().__init__(vocabulary_size, target_vocabulary_size, count_padding, **ids, **kwargs)
        check_positive(num_decoder_layers=num_decoder_layers, source_dim=source_dim)
        check_choice("positions", options.positions, POSITIONS)
        if source_dim and target_vocabulary_size:
            raise ValueError("With `source_dim`, `vocabulary_size` is the target's. Give no other.")
        self.keep(options)
        self.num_decoder_layers, self.source_dim = num_decoder_layers, source_dim
        self.build()

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        (source, sources), (target_ids, targets) = self._sides(inputs)
        memory = self.encoder(
            self._embed_source(source), **sources.as_arguments(), return_attention_scores=scores
        )
        memory, encoder_weights = memory if scores else (memory, [])
        x = self.decoder(
            self.decoder_embedding()(target_ids),
            memory,
            **targets.as_arguments(),
            memory_mask=sources.mask,
            cross_attention_mask=_same_pair(targets, sources),
            return_attention_scores=scores,
        )
        x, decoder_weights, cross_weights = x if scores else (x, [], [])
        return x, {"encoder": encoder_weights, "decoder": decoder_weights, "cross": cross_weights}

    def encode(self, source: Tensor) -> Nest:
        mask = self._source_mask(source)
        return self.decoder.cache_memory(self.encoder(self._embed_source(source), mask=mask), mask)

    def initial_state(self, memory: Nest, beam_size: Tensor) -> Nest:
        return self.decoder.empty_cache(ops.shape(memory[1])[0] * beam_size)

    def fixed_state(self, memory: Nest, length: Tensor) -> Nest:
        return self.decoder.empty_cache(ops.shape(memory[1])[0], length)

    def decode_live(
        self,
        token_ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        live: Live,
        output_weights: OutputWeights | None = None,
    ) -> tuple[Tensor, Nest]:
        """As `decode_step`, from `(N,)` to `(N, V)`, for the beams that hold a hypothesis."""
        x, state = self._advance(token_ids, position, memory, state, live)
        return self._logits(x, output_weights), state

    def _advance(
        self,
        token_ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        x, mask = self.decoder_embedding().lookup(token_ids), None
        if is_fixed(state):  # sampling may draw the pad id; a search never does
            mask = ops.logical_or(ops.not_equal(token_ids, self.pad_id), ops.equal(position, 0))
            mask = ops.expand_dims(mask, 1)
        return self.decoder.decode_step(
            x, position, state, memory, mask=mask, padded=False, live=live
        )

    def _embed_source(self, source: Tensor) -> Tensor:
        return self.source_projection(source) if self.source_dim else self.embedding(source)

    def _source_mask(self, source: Tensor) -> Tensor:
        if not self.source_dim:
            return ops.not_equal(source, self.pad_id)
        filled = ops.cast(ops.any(ops.not_equal(source, 0), axis=-1), "int32")
        before = ops.cumsum(filled, axis=1) - filled
        return before < ops.sum(filled, axis=1, keepdims=True)  # a filled row is still to come

    def _sides(self, inputs: Any) -> list[tuple[Tensor, Tokens]]:
        if isinstance(inputs, Mapping):
            return [unpack(inputs, side, self.positions) for side in ("source_", "target_")]
        source, target_ids = self.source_and_target(inputs)
        masks = self._source_mask(source), self._real(target_ids)
        return [(source, Tokens(masks[0])), (target_ids, Tokens(masks[1]))]

    def _build_layers(self) -> None:
        width, table = self.hidden_dim, self.options.of_embeddings()
        self._build_embeddings(width, **table)
        if self.source_dim:
            dense = self.options.only("kernel_initializer", "kernel_regularizer")
            self.source_projection = Linear(width, **dense, **self.part("source_projection"))
            self.source_projection.build((None, None, self.source_dim))
        first, second = ({"block": x, "count_padding": self.count_padding} for x in self._blocks())
        self.encoder = self.options.stack(Encoder, 0, **first, **self.part("encoder"))
        self.encoder.build((None, None, width))
        second["num_layers"] = self.num_decoder_layers or self.num_layers
        self.decoder = self.options.stack(Decoder, 1, **second, **self.part("decoder"))
        self.decoder.build((None, None, width), (None, None, width))
        self._build_output(self.tie_output, self.output_bias, **table)

    def _blocks(self) -> tuple[Any, Any]:
        """The encoder's prototype and the decoder's."""
        block = self.options.block
        if isinstance(block, tuple) and len(block) == 2:
            return block[0], block[1]
        layer = getattr(block, "layer", None)
        if block is None or isinstance(layer, EncoderBlock | DecoderBlock):
            return (block, None) if isinstance(layer, EncoderBlock) else (None, block)
        raise ValueError(
            "Give `block` as a pair: the encoder's, and the decoder's. Either may be None."
        )


def _same_pair(targets: Tokens, sources: Tokens) -> Tensor | None:
    """In packed rows, `(B, T, S)`: True where a target token translates a source token's text."""
    if targets.segments is None or sources.segments is None:
        return None
    return ops.equal(targets.segments[:, :, None], sources.segments[:, None, :])
