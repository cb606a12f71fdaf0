"""What every model shares: its special ids, its presets, and the way from vectors to logits."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_transformer.compat.configs import with_any_end_id
from keras_transformer.layers import output
from keras_transformer.layers.embedding import TokenEmbedding
from keras_transformer.layers.keras_support import configs, parts
from keras_transformer.layers.keras_support.base import Composite
from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.output import OutputLayer, OutputWeights
from keras_transformer.losses.labels import over_vocabulary
from keras_transformer.models import fitting
from keras_transformer.models.options import ModelOptions
from keras_transformer.support import replicas
from keras_transformer.support.common import Shape, Tensor, check_choice, each_id

AttentionWeights = dict[str, list[Tensor]]


class TokenModel(Composite, keras.Model):
    """A model whose `call` gives logits `(B, T, V)`, which carry the mask of the `T` tokens.

    With `return_attention_scores=True` it also gives a dict that holds, for each kind of attention
    that the model has ("encoder", "decoder", "cross"), a list with each layer's
    `(B, H, queries, keys)` weights.
    """

    presets: ClassVar[dict[str, dict[str, Any]]]
    takes_packed_batches: ClassVar[bool] = True
    max_positions: int | None = None  # the most positions that the model can tell apart
    count_padding: bool = False
    chooses_xla = False  # whether `compile` left it open

    def __init__(
        self,
        vocabulary_size: int,
        *,
        pad_id: int | None,
        start_id: int | None,
        end_id: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.pad_id, self.start_id, self.end_id = pad_id, start_id, end_id
        self.check_special_ids(vocabulary_size)
        self.output_embedding: Any = None  # a `TokenEmbedding`, where the output is not tied
        self.logit_bias: keras.Variable | None = None
        self._token_loss = keras.metrics.Mean(name="loss")

    def keep(self, options: ModelOptions) -> None:
        """Each option becomes an attribute, as the constructor's other arguments are."""
        self.options, self.max_positions = options, options.max_positions
        for name, value in vars(options).items():
            if name != "block":
                setattr(self, name, value)

    @classmethod
    def from_preset(cls, name: str, vocabulary_size: int, **overrides: Any) -> Self:
        """An untrained model of a named shape. Any constructor argument overrides the preset."""
        check_choice("name", name, cls.presets)
        return cls(vocabulary_size, **{**cls.presets[name], **overrides})

    def call(
        self, inputs: Any, training: bool | None = None, return_attention_scores: bool = False
    ) -> Any:
        outputs, weights = self.decoder_outputs(inputs, return_attention_scores)
        mask, is_strict = self.target_mask(inputs), self.decoder_embedding().is_strict
        logits = self.output_layer().logits(outputs, mask if is_strict else None)
        logits = over_vocabulary(logits, mask, self.pad_id)
        return (logits, weights) if return_attention_scores else logits

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        """The decoder's outputs `(B, T, D)` and, if `scores`, the attention weights."""
        raise NotImplementedError

    def decoder_embedding(self) -> TokenEmbedding:
        return self.embedding

    def output_layer(self) -> OutputLayer:
        return (self.output_embedding or self.decoder_embedding()).output_layer(self.logit_bias)

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        """The weights that turn the decoder's output into the logits of `ids`, or of every id."""
        return self.output_layer().weights(ids)

    def _logits(self, x: Tensor, output_weights: OutputWeights | None = None) -> Tensor:
        return output.logits(x, output_weights or self.output_weights())

    def target_mask(self, inputs: Any) -> Tensor | None:
        """`(B, T)`, False where the logits of these inputs stand for padding."""
        raise NotImplementedError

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
        ids, ends = (self.pad_id, self.start_id, self.end_id), each_id(self.end_id)
        within = [*each_id(self.start_id), *ends, *set(each_id(self.pad_id)) - {-1}]
        if not all(0 <= special < size for special in within):
            raise ValueError(
                f"The pad, start and end ids {ids} must lie within the vocabulary, which has "
                f"{size} ids."
            )
        if self.pad_id in ends:
            raise ValueError(
                f"`pad_id` and `end_id` are both {self.pad_id}. Padding is not learned, so the "
                "model would never end a text. Pad with -1, or an id that no text holds."
            )

    def input_signature(self) -> Any:
        """What `call` takes, at any batch size and length."""
        return keras.InputSpec("int32", (None, None), name="ids")

    # As a Keras model.

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        first, *_ = inspect.signature(self.call).parameters.values()
        return self.target_mask(inputs[0] if first.kind == first.VAR_POSITIONAL else inputs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras, but by default TensorFlow compiles a step on packed batches with XLA."""
        given = inspect.signature(super().compile).bind(*args, **kwargs).arguments
        fitting.check_objectives(self, given)
        super().compile(**given)
        self.chooses_xla = given.get("jit_compile", "auto") == "auto"

    def train_step(self, *arguments: Any) -> Any:
        return fitting.run_step(self, super().train_step, *arguments)

    def test_step(self, *arguments: Any) -> Any:
        return fitting.run_step(self, super().test_step, *arguments)

    def get_compile_config(self) -> dict[str, Any]:
        config: dict[str, Any] = super().get_compile_config()
        return config | {"jit_compile": "auto"} if self.chooses_xla else config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras restores no optimiser for a class that overrides `compile`, unless it has this too.
        if config:
            self.compile(**keras.saving.deserialize_keras_object(config))
            if self.optimizer is not None:
                self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras, but for `class_weight`, which it would apply to whole rows."""
        fitting.refuse_class_weight(inspect.signature(super().fit).bind(*args, **kwargs).arguments)
        return super().fit(*args, **kwargs)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        y, y_pred, real, flaw = fitting.without_padding(self, x, y, y_pred, for_loss=True)
        loss = super().compute_loss(x, y, y_pred, sample_weight, training) + flaw
        tokens = 1.0 if real is None else replicas.mean(ops.sum(ops.cast(real, "float32")))
        self._token_loss.update_state(loss * replicas.count(), tokens)  # Keras divided by them
        return loss

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        y, y_pred, *_ = fitting.without_padding(self, x, y, y_pred, for_loss=False)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    @property
    def metrics(self) -> list[keras.Metric]:
        """Keras's own "loss" weights batches by rows. The one reported here counts tokens."""
        return [self._token_loss, *(metric for metric in super().metrics if metric.name != "loss")]

    def rematerialized_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Each block is computed again by itself. A whole model would save no memory."""
        return call

    def get_config(self) -> dict[str, Any]:
        return configs.of_model(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {name: value for name, value in config.items() if name != "parts"}
        model = configs.construct(cls, arguments, lambda x: with_any_end_id(lambda y: cls(**y), x))
        parts.restore(model, config.get("parts", {}))
        return model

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
