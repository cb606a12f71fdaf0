"""The Transformer's decoder by itself: a model that continues a text."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from keras import ops

from keras_transformer.layers import Decoder
from keras_transformer.layers.kernels.cache import Cache, Step, is_fixed
from keras_transformer.layers.masks import Tokens, count_from
from keras_transformer.models.options import ModelOptions
from keras_transformer.models.packed import unpack
from keras_transformer.models.protocol import OutputWeights
from keras_transformer.models.token_model import AttentionWeights, TokenModel
from keras_transformer.models.transformer import Transformer
from keras_transformer.support.common import Tensor, register


@register
class LanguageModel(TokenModel):
    """Embeddings, a `Decoder` and tied logits: from ids `(B, T)` to logits `(B, T, V)`.

    It takes the arguments of `Transformer`, but for those about a source. Any special id may be
    None: with `pad_id=None` nothing is masked, and with `end_id=None` nothing ends a text.
    Where every id is a token, pad with -1. `end_id` may be a list, any of which ends a text.

    >>> model = LanguageModel(50, num_layers=2, hidden_dim=16, intermediate_dim=32, num_heads=2)
    >>> tuple(model(ops.array([[2, 5, 6]])).shape)
    (1, 3, 50)
    """

    presets: ClassVar = {name: Transformer.presets[name] for name in ("tiny", "base", "big")}

    @ModelOptions.in_signature
    def __init__(
        self,
        vocabulary_size: int,
        *,
        pad_id: int | None = 0,
        start_id: int | None = 2,
        end_id: int | Sequence[int] | None = 3,
        **kwargs: Any,
    ) -> None:
        options = ModelOptions.take(kwargs)
        super().__init__(vocabulary_size, pad_id=pad_id, start_id=start_id, end_id=end_id, **kwargs)
        self.keep(options)
        self.build()

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        ids, tokens = self._tokens(inputs)
        x = self.embedding(ids)
        x = self.decoder(x, **tokens.as_arguments(), return_attention_scores=scores)
        return (x[0], {"decoder": x[1]}) if scores else (x, {})

    def empty_cache(self, batch_size: Tensor, length: Tensor | None = None) -> list[Cache]:
        """The KV cache for `next_logits` before any token. It grows, unless given a `length`."""
        return self.decoder.empty_cache(batch_size, length)

    def next_logits(
        self,
        ids: Tensor,
        position: Tensor,
        cache: list[Cache],
        output_weights: OutputWeights | None = None,
    ) -> tuple[Tensor, list[Cache]]:
        """The logits `(B, V)` that follow the last of `ids` `(B, T)`, and the next cache.

        `position` is the first id's: a number, or `(B,)`. An id at a negative one is padding.
        """
        mask = None
        if self.pad_id is not None and is_fixed(cache):
            positions = count_from(Step.at(position).position, ops.shape(ids)[1])
            mask = ops.not_equal(ids, self.pad_id) | ops.equal(positions, 0)
        x, cache = self.decoder.decode_step(self.embedding(ids), position, cache, mask=mask)
        return self._logits(x[:, -1], output_weights), cache

    def target_mask(self, inputs: Any) -> Tensor | None:
        return self._tokens(inputs)[1].mask

    def _tokens(self, inputs: Any) -> tuple[Tensor, Tokens]:
        if isinstance(inputs, Mapping):
            return unpack(inputs, "", self.positions)
        if isinstance(inputs, tuple | list) or len(inputs.shape) != 2:
            found = type(inputs).__name__ if isinstance(inputs, tuple | list) else inputs.shape
            raise ValueError(f"A language model takes one array of ids, (batch, T), not {found}.")
        return inputs, Tokens(self._real(inputs))

    def _build_layers(self) -> None:
        table = self.options.of_embeddings()
        self.embedding = self._embedding(
            "embedding", self.vocabulary_size, self.hidden_dim, **table
        )
        self.decoder = self.options.stack(Decoder, 0, **self.part("decoder"))
        self.decoder.build((None, None, self.hidden_dim))
        self._build_output(self.tie_output, self.output_bias, **table)
