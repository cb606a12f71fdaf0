"""What every model shares: its special ids, its presets, and the way from vectors to logits."""

from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_choice
from keras_transformer.labels import over_vocabulary
from keras_transformer.layers.embedding import TokenEmbedding
from keras_transformer.layers.kernels.linear import per_token, sibling_initializer
from keras_transformer.models.fitting import FitsTokens
from keras_transformer.models.protocol import OutputWeights
from keras_transformer.models.storing import Storable

AttentionWeights = dict[str, list[Tensor]]


class TokenModel(FitsTokens, Storable):
    """A model whose `call` gives logits `(B, T, V)`, which carry the mask of the `T` tokens.

    With `return_attention_scores=True` it also gives a dict that holds, for each kind of attention
    that the model has ("encoder", "decoder", "cross"), a list with each layer's
    `(B, H, queries, keys)` weights.
    """

    presets: ClassVar[dict[str, dict[str, Any]]]
    takes_packed_batches: ClassVar[bool] = True
    max_positions: int | None = None  # the most positions that the model can tell apart
    count_padding: bool = False

    def __init__(
        self,
        vocabulary_size: int,
        *,
        pad_id: int | None,
        start_id: int | None,
        end_id: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.pad_id, self.start_id, self.end_id = pad_id, start_id, end_id
        self.check_special_ids(vocabulary_size)
        self.output_embedding: Any = None  # a `TokenEmbedding`, where the output is not tied
        self.logit_bias: keras.Variable | None = None

    @classmethod
    def from_preset(cls, name: str, vocabulary_size: int, **overrides: Any) -> Self:
        """An untrained model of a named shape. Any constructor argument overrides the preset."""
        check_choice("name", name, cls.presets)
        return cls(vocabulary_size, **{**cls.presets[name], **overrides})

    def call(
        self, inputs: Any, training: bool | None = None, return_attention_scores: bool = False
    ) -> Any:
        outputs, weights = self.decoder_outputs(inputs, return_attention_scores)
        logits = over_vocabulary(self._logits(outputs), self.target_mask(inputs), self.pad_id)
        return (logits, weights) if return_attention_scores else logits

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        """The decoder's outputs `(B, T, D)` and, if `scores`, the attention weights."""
        raise NotImplementedError

    def decoder_embedding(self) -> TokenEmbedding:
        return self.embedding

    def output_rows(self) -> list[Tensor]:
        """The `(V, D)` matrix that gives the logits, and perhaps their `(V,)` bias."""
        matrix = (self.output_embedding or self.decoder_embedding()).matrix()
        return [matrix] if self.logit_bias is None else [matrix, self.logit_bias]

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        """The weights that turn the decoder's output into the logits of `ids`, or of every id."""
        weights = [ops.convert_to_tensor(weight) for weight in self.output_rows()]
        if ids is not None:
            weights = [ops.take(weight, ids, axis=0) for weight in weights]
        # A product with a few rows is several times faster with the kernel this way round.
        return tuple(ops.transpose(ops.cast(weight, self.compute_dtype)) for weight in weights)

    def _logits(self, x: Tensor, output_weights: OutputWeights | None = None) -> Tensor:
        kernel, *bias = output_weights or self.output_weights()
        logits = per_token(lambda x: ops.matmul(x, kernel), x)
        return ops.add(logits, *bias) if bias else logits

    def _real(self, ids: Tensor) -> Tensor | None:
        """Which of the decoder's ids `(B, T)` are not padding."""
        if self.pad_id is None:
            return None
        real = ops.not_equal(ids, self.pad_id)
        if self.start_id != self.pad_id and not self.count_padding:
            return real
        # A model that starts with its pad id, as T5 does, starts at the last leading pad.
        places = ops.cumsum(ops.ones_like(ids, "int32"), axis=1) - 1
        if self.count_padding:
            return real | ops.equal(places, 0)
        leading = ops.equal(ops.cumsum(ops.cast(real, "int32"), axis=1), 0)
        last_leading = ops.sum(ops.cast(leading, "int32"), axis=1, keepdims=True) - 1
        return real | ops.equal(places, ops.where(ops.any(real, 1, True), last_leading, 0))

    def build(self, input_shape: Shape | None = None) -> None:
        """No weight depends on the input's shape, so the constructors call this."""
        if not self.built:
            self._build_layers()

    def _build_layers(self) -> None:
        raise NotImplementedError

    def _embedding(self, name: str, size: int, width: int, **options: Any) -> TokenEmbedding:
        if initializer := options.get("embeddings_initializer"):
            options["embeddings_initializer"] = sibling_initializer(initializer, len(self.layers))
        embedding = TokenEmbedding(size, width, pad_id=self.pad_id, **options, **self.part(name))
        embedding.build((None, None))
        return embedding

    def _build_output(self, tied: bool, biased: bool, **options: Any) -> None:
        size, width = self.decoder_embedding().embeddings.shape
        if not tied:
            self.output_embedding = self._embedding("output_embedding", size, width, **options)
        if biased:
            self.logit_bias = self.add_weight((size,), "zeros", name="logit_bias")

    def check_special_ids(self, size: int) -> None:
        ids = self.pad_id, self.start_id, self.end_id
        if not all(special is None or 0 <= special < size for special in ids):
            raise ValueError(
                f"The pad, start and end ids {ids} must lie within the vocabulary, which has "
                f"{size} ids."
            )
        if self.end_id is not None and self.end_id == self.pad_id:
            raise ValueError(
                f"`pad_id` and `end_id` are both {self.end_id}. Padding is not learned, so the "
                "model would never end a text. Pad with an id that no text holds."
            )

    def input_signature(self) -> Any:
        """What `call` takes, at any batch size and length."""
        return keras.InputSpec("int32", (None, None), name="ids")

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Keras's export, from ids to logits. For text, use `keras_transformer.export`."""
        signature = input_signature or [self.input_signature()]
        return super().export(filepath, format, verbose, signature, **kwargs)
