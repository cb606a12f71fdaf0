"""What every translation model shares: two sides, and decoding a token at a time."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.embedding import TokenEmbedding
from keras_transformer.models.packed import unpack
from keras_transformer.models.protocol import Nest, OutputWeights
from keras_transformer.models.token_model import TokenModel
from keras_transformer.support.common import Tensor


class TranslationModel(TokenModel):
    """A model from `(source_ids, target_ids)` to logits, which can also decode a token at a time.

    The search needs three methods, and a model keeps nothing about a request on `self`:

        memory = model.encode(source_ids)               # a row for each sentence
        state = model.initial_state(memory, beam_size)  # a row for each hypothesis, B * K in all
        logits, state = model.decode_step(token_ids, position, memory, state)  # (B, K) to (B, K, V)
    """

    pad_id: int
    start_id: int
    end_id: int
    source_dim: int | None = None  # the width of a source that is features, not ids

    def __init__(
        self,
        vocabulary_size: int,
        target_vocabulary_size: int | None,
        count_padding: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocabulary_size, **kwargs)
        if None in (self.pad_id, self.start_id, self.end_id):
            raise ValueError("A translation model needs a `pad_id`, a `start_id` and an `end_id`.")
        self.check_special_ids(target_vocabulary_size or vocabulary_size)
        self.target_vocabulary_size, self.count_padding = target_vocabulary_size, count_padding
        self.target_embedding: TokenEmbedding | None = None

    def encode(self, source_ids: Tensor) -> Nest:
        """All that decoding needs to know of `(B, S)` padded ids."""
        raise NotImplementedError

    def initial_state(self, memory: Nest, beam_size: Tensor) -> Nest:
        """The decoder's state before any token, for `beam_size` hypotheses of each sentence."""
        raise NotImplementedError

    def decode_step(
        self,
        token_ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        output_weights: OutputWeights | None = None,
    ) -> tuple[Tensor, Nest]:
        """The logits that follow `token_ids`, `(B, K)`, which stand at `position`.

        Give it `output_weights(ids)` to score those ids only, or to prepare them only once.
        """
        x, state = self._advance(ops.reshape(token_ids, (-1,)), position, memory, state)
        logits = self._logits(x, output_weights)
        return ops.reshape(logits, (*ops.shape(token_ids), ops.shape(logits)[-1])), state

    def _advance(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest
    ) -> tuple[Tensor, Nest]:
        """From ids `(B * K,)` to the decoder's output `(B * K, D)` and its next state."""
        raise NotImplementedError

    def decoder_embedding(self) -> TokenEmbedding:
        return self.target_embedding or self.embedding

    def _build_embeddings(self, width: int, **options: Any) -> None:
        self.embedding = self._embedding("embedding", self.vocabulary_size, width, **options)
        if size := self.target_vocabulary_size:
            self.target_embedding = self._embedding("target_embedding", size, width, **options)

    def target_mask(self, inputs: Any) -> Tensor | None:
        if isinstance(inputs, Mapping):
            return unpack(inputs, "target_")[1].mask
        return self._real(inputs[1])

    def source_and_target(self, inputs: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise ValueError(
                f"{type(self).__name__} takes `(source_ids, target_ids)`, but got a "
                f"{type(inputs).__name__}. `make_dataset(..., packed=False)` gives that form."
            )
        source, target = (tuple(side.shape) for side in inputs)
        rows = {source[0], target[0]} - {None} if source and target else set()
        width = (self.source_dim,) if self.source_dim else ()
        if len(source) < 2 or source[2:] != width or len(target) != 2 or len(rows) > 1:
            expected = ", ".join(map(str, ("batch", "S", *width)))
            raise ValueError(
                f"The source and the target ids must have shapes ({expected}) and (batch, T), but "
                f"have {source} and {target}."
            )
        return inputs[0], inputs[1]

    def input_signature(self) -> Any:
        source = keras.InputSpec("int32", (None, None), name="source_ids")
        if self.source_dim:
            source = keras.InputSpec("float32", (None, None, self.source_dim), name="features")
        return source, keras.InputSpec("int32", (None, None), name="target_ids")
