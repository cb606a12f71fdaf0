"""Figure 1 of the paper: the Transformer."""

from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from keras_transformer._common import Tensor, check_choice, check_positive, register
from keras_transformer.layers import DecoderBlock, EncoderBlock, PositionalEncoding
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.feed_forward import serialize_activation
from keras_transformer.layers.normalization import apply_norm, make_norm
from keras_transformer.layers.positions import RelativeBias
from keras_transformer.models.base import AttentionWeights, Nest, TranslationModel

_TINY = {
    "num_layers": 4,
    "hidden_dim": 128,
    "num_heads": 4,
    "intermediate_dim": 256,
    "normalize_first": True,
}


class _Tokens(NamedTuple):
    """One side of a batch; each field is `(B, length)`. A packed row holds several sentences."""

    ids: Tensor
    mask: Tensor
    segments: Tensor | None = None  # 1, 2, ... for a row's sentences, and 0 for padding
    positions: Tensor | None = None  # from 0 in each sentence


@register
class Transformer(TranslationModel):
    """The encoder-decoder Transformer. With no options, it is the paper's base model.

    Args:
        vocabulary_size: The number of ids. Source, target and output share one matrix.
        num_layers: The number of blocks on each side.
        hidden_dim: The width, `D`.
        num_decoder_layers: Another depth for the decoder.
        target_vocabulary_size: Gives the target a vocabulary and matrix of its own.
        dropout: The share of the embeddings, and of each sublayer's output, to drop in training.
        positions: "sinusoidal" or "learned", added to the embeddings; or "rotary" or "relative",
            applied in self-attention.
        learned_length: How many positions "learned" covers.
        tie_output: Whether the target's embedding matrix also gives the logits.
        output_bias: Whether the logits have a bias.
        pad_id, start_id, end_id: The special ids.
        Others: See `EncoderBlock`.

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
    takes_packed_batches = True

    def __init__(
        self,
        vocabulary_size: int,
        *,
        num_layers: int = 6,
        hidden_dim: int = 512,
        num_heads: int = 8,
        intermediate_dim: int = 2048,
        num_decoder_layers: int | None = None,
        target_vocabulary_size: int | None = None,
        key_dim: int | None = None,
        num_key_value_heads: int | None = None,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        activation: str = "relu",
        normalization: str = "layer",
        normalize_first: bool = False,
        layer_norm_epsilon: float = 1e-5,
        positions: str = "sinusoidal",
        learned_length: int = 512,
        sliding_window: int | None = None,
        use_bias: bool = True,
        tie_output: bool = True,
        output_bias: bool = False,
        pad_id: int = 0,
        start_id: int = 2,
        end_id: int = 3,
        **kwargs: Any,
    ) -> None:
        special_ids = pad_id, start_id, end_id
        super().__init__(vocabulary_size, target_vocabulary_size, hidden_dim, special_ids, **kwargs)
        check_positive(num_layers=num_layers, num_decoder_layers=num_decoder_layers)
        check_choice("positions", positions, ("sinusoidal", "learned", "rotary", "relative"))
        self.num_layers, self.num_decoder_layers = num_layers, num_decoder_layers
        self.hidden_dim, self.intermediate_dim = hidden_dim, intermediate_dim
        self.num_heads, self.num_key_value_heads = num_heads, num_key_value_heads
        self.key_dim, self.sliding_window = key_dim, sliding_window
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.activation, self.use_bias = serialize_activation(activation), use_bias
        self.normalization, self.normalize_first = normalization, normalize_first
        self.layer_norm_epsilon = layer_norm_epsilon
        self.positions, self.learned_length = positions, learned_length
        self.max_positions = learned_length if positions == "learned" else None
        self.tie_output, self.output_bias = tie_output, output_bias
        self.build()

    def _build_layers(self) -> None:
        self.encoder = _Stack(self, EncoderBlock, self.num_layers, name="encoder")
        depth = self.num_decoder_layers or self.num_layers
        self.decoder = _Stack(self, DecoderBlock, depth, name="decoder")
        shape = (None, None, self.hidden_dim)
        self.encoder.build(shape)
        self.decoder.build(shape, shape)
        size = self.decoder_embedding().vocabulary_size
        if not self.tie_output:
            self.output_embedding = self._embedding("output_embedding", size, self.hidden_dim)
            self.output_embedding.build()
        if self.output_bias:
            self.logit_bias = self.add_weight((size,), "zeros", name="logit_bias")

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        source, target = self._sides(inputs)
        memory, encoder_weights = self.encoder.run(self.embedding(source.ids), source, scores)
        same_pair = None
        if source.segments is not None and target.segments is not None:
            same_pair = ops.equal(target.segments[:, :, None], source.segments[:, None, :])
        x, decoder_weights = self.decoder.run(
            self.decoder_embedding()(target.ids),
            target,
            scores,
            memory=memory,
            memory_mask=source.mask,
            cross_attention_mask=same_pair,
        )
        return x, {
            "encoder": [weights[0] for weights in encoder_weights],
            "decoder": [weights[0] for weights in decoder_weights],
            "cross": [weights[1] for weights in decoder_weights],
        }

    def encode(self, source_ids: Tensor) -> Nest:
        source = _Tokens(source_ids, ops.not_equal(source_ids, self.pad_id))
        x, _ = self.encoder.run(self.embedding(source_ids), source)
        return source.mask, [block.cache_memory(x) for block in self.decoder.blocks]

    def initial_state(self, memory: Nest, beam_size: Tensor) -> Nest:
        hypotheses = ops.shape(memory[0])[0] * beam_size
        return [block.empty_cache(hypotheses) for block in self.decoder.blocks]

    def _advance(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest
    ) -> tuple[Tensor, Nest]:
        mask, block_memories = memory
        x = self.decoder.add_positions(self.decoder_embedding()(token_ids), position)
        caches = []
        for block, cache, keys in zip(self.decoder.blocks, state, block_memories, strict=True):
            x, cache = block.decode_step(x, position, cache, keys, mask)
            caches.append(cache)
        return self.decoder.finish(x), caches

    def output_rows(self) -> list[keras.Variable]:
        embedding = self.decoder_embedding() if self.tie_output else self.output_embedding
        return [embedding.embeddings, *([self.logit_bias] if self.output_bias else [])]

    def _sides(self, inputs: Any) -> tuple[_Tokens, _Tokens]:
        if isinstance(inputs, dict):
            source, target = (
                _Tokens(
                    inputs[f"{side}_ids"],
                    inputs[f"{side}_segments"] > 0,
                    inputs[f"{side}_segments"],
                    inputs[f"{side}_positions"],
                )
                for side in ("source", "target")
            )
            return source, target
        source_ids, target_ids = self._unpack(inputs)
        first = ops.arange(ops.shape(target_ids)[1]) < 1  # some models start with their pad id
        return (
            _Tokens(source_ids, ops.not_equal(source_ids, self.pad_id)),
            _Tokens(target_ids, ops.not_equal(target_ids, self.pad_id) | first),
        )


class _Stack(keras.layers.Layer):
    """The encoder or the decoder: positions, dropout, the blocks, and pre-norm's last norm."""

    def __init__(self, model: Transformer, block: type, depth: int, name: str) -> None:
        super().__init__(dtype=model.dtype_policy, name=name)
        policy, in_attention = self.dtype_policy, model.positions in ("rotary", "relative")
        self.positions = None
        if not in_attention:
            self.positions = PositionalEncoding(learned_length=model.max_positions, dtype=policy)
        self.dropout = Dropout(model.dropout, dtype=policy)
        self.blocks = [
            block(
                model.intermediate_dim,
                model.num_heads,
                dropout=model.dropout,
                normalize_first=model.normalize_first,
                key_dim=model.key_dim,
                attention_dropout=model.attention_dropout,
                activation=model.activation,
                normalization=model.normalization,
                layer_norm_epsilon=model.layer_norm_epsilon,
                sliding_window=model.sliding_window,
                num_key_value_heads=model.num_key_value_heads,
                positions=model.positions if in_attention else None,
                use_bias=model.use_bias,
                dtype=policy,
                name=f"block_{index}",
            )
            for index in range(depth)
        ]
        if model.positions == "relative":
            shared = RelativeBias(model.num_heads, dtype=policy)
            for layer in self.blocks:
                layer.self_attention.relative_bias = shared
        self.norm = None
        if model.normalize_first:
            epsilon, groups = model.layer_norm_epsilon, model.num_heads
            self.norm = make_norm(model.normalization, epsilon=epsilon, groups=groups, dtype=policy)

    def build(self, *shapes: Any) -> None:
        for block in self.blocks:
            block.build(*shapes)
        for layer in filter(None, (self.positions, self.norm)):
            layer.build(shapes[0])

    def run(
        self, x: Tensor, tokens: _Tokens, scores: bool = False, **memory: Tensor
    ) -> tuple[Tensor, list[list[Tensor]]]:
        """The stack's output and, if `scores`, each block's attention weights."""
        x = self.dropout(self.add_positions(x, tokens.positions))
        all_weights = []
        for block in self.blocks:
            x = block(
                x,
                inputs_mask=tokens.mask,
                segment_ids=tokens.segments,
                return_attention_scores=scores,
                **memory,
            )
            if scores:
                x, *weights = x
                all_weights.append(weights)
        return self.finish(x, tokens.mask), all_weights

    def add_positions(self, x: Tensor, positions: Tensor | None) -> Tensor:
        return x if self.positions is None else self.positions(x, positions=positions)

    def finish(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return x if self.norm is None else apply_norm(self.norm, x, mask)
