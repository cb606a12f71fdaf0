"""What every translation model shares: its ids, its presets, and how it meets `fit`."""

import inspect
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_choice
from keras_transformer._tokens import is_real
from keras_transformer.layers.embedding import TokenEmbedding
from keras_transformer.layers.linear import per_token

Nest = Any  # tensors in lists, tuples and dicts, each with the batch on axis 0
AttentionWeights = dict[str, list[Tensor]]
OutputWeights = tuple[Tensor, ...]  # a (D, V) kernel and perhaps a (V,) bias


class TranslationModel(keras.Model):
    """A model from source and target ids to logits, which can also decode a token at a time.

    `model((source_ids, target_ids))` gives logits `(B, T, V)`. With `return_attention_scores=True`
    it also gives a dict that holds, for each kind of attention that the model has ("encoder",
    "decoder", "cross"), a list with each layer's `(B, H, queries, keys)` weights.

    The search needs three methods, and a model keeps nothing about a request on `self`:

        memory = model.encode(source_ids)               # a row for each sentence
        state = model.initial_state(memory, beam_size)  # a row for each hypothesis, B * K in all
        logits, state = model.decode_step(token_ids, position, memory, state)  # (B, K) to (B, K, V)
    """

    presets: ClassVar[dict[str, dict[str, Any]]]
    takes_packed_batches: ClassVar[bool]
    max_positions: int | None = None  # the most positions that the model can tell apart

    def __init__(
        self,
        vocabulary_size: int,
        target_vocabulary_size: int | None,
        embedding_dim: int,
        special_ids: tuple[int, int, int],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size, self.target_vocabulary_size = vocabulary_size, target_vocabulary_size
        self.pad_id, self.start_id, self.end_id = special_ids
        smallest = min(vocabulary_size, target_vocabulary_size or vocabulary_size)
        if not all(0 <= special < smallest for special in special_ids):
            raise ValueError(
                f"The pad, start and end ids {special_ids} must lie within the vocabulary, which "
                f"has {smallest} ids."
            )
        self.embedding = self._embedding("embedding", vocabulary_size, embedding_dim)
        self.target_embedding = None
        if target_vocabulary_size:
            size = target_vocabulary_size
            self.target_embedding = self._embedding("target_embedding", size, embedding_dim)
        self._token_loss = keras.metrics.Mean(name="loss")

    @classmethod
    def from_preset(cls, name: str, vocabulary_size: int, **overrides: Any) -> Self:
        """An untrained model of a named shape. Any constructor argument overrides the preset."""
        check_choice("name", name, cls.presets)
        return cls(vocabulary_size, **{**cls.presets[name], **overrides})

    def call(
        self, inputs: Any, training: bool | None = None, return_attention_scores: bool = False
    ) -> Any:
        outputs, weights = self.decoder_outputs(inputs, return_attention_scores)
        logits = self._logits(outputs)
        return (logits, weights) if return_attention_scores else logits

    def decoder_outputs(self, inputs: Any, scores: bool = False) -> tuple[Tensor, AttentionWeights]:
        """The decoder's outputs `(B, T, D)` and, if `scores`, the attention weights."""
        raise NotImplementedError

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

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        """The weights that turn the decoder's output into the logits of `ids`, or of every id."""
        weights = [ops.convert_to_tensor(weight) for weight in self.output_rows()]
        if ids is not None:
            weights = [ops.take(weight, ids, axis=0) for weight in weights]
        # A product with a few rows is several times faster with the kernel this way round.
        return tuple(ops.transpose(ops.cast(weight, self.compute_dtype)) for weight in weights)

    def output_rows(self) -> list[keras.Variable]:
        return [self.decoder_embedding().embeddings]

    def _advance(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest
    ) -> tuple[Tensor, Nest]:
        """From ids `(B * K,)` to the decoder's output `(B * K, D)` and its next state."""
        raise NotImplementedError

    def _logits(self, x: Tensor, output_weights: OutputWeights | None = None) -> Tensor:
        kernel, *bias = output_weights or self.output_weights()
        logits = per_token(lambda x: ops.matmul(x, kernel), x)
        return ops.add(logits, *bias) if bias else logits

    def decoder_embedding(self) -> TokenEmbedding:
        return self.target_embedding or self.embedding

    def _embedding(self, name: str, size: int, width: int) -> TokenEmbedding:
        # Models pass their masks by hand, so their embeddings make none.
        return TokenEmbedding(size, width, pad_id=None, dtype=self.dtype_policy, name=name)

    def build(self, input_shape: Shape | None = None) -> None:
        """No weight depends on the input's shape, so the constructors call this."""
        if not self.built:
            self.embedding.build()
            if self.target_embedding:
                self.target_embedding.build()
            self._build_layers()

    def _build_layers(self) -> None:
        raise NotImplementedError

    def _unpack(self, inputs: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise ValueError(
                f"{type(self).__name__} takes `(source_ids, target_ids)`, but got a "
                f"{type(inputs).__name__}. `make_dataset(..., packed=False)` gives that form."
            )
        source, target = (tuple(ids.shape) for ids in inputs)
        rows = {source[0], target[0]} - {None} if source and target else set()
        if len(source) != 2 or len(target) != 2 or len(rows) > 1:
            raise ValueError(
                "Source and target ids must have shapes (batch, S) and (batch, T), but have "
                f"{source} and {target}."
            )
        return inputs[0], inputs[1]

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras, but TensorFlow compiles the step with XLA on a CPU too."""
        given = inspect.signature(super().compile).bind(*args, **kwargs).arguments
        for objective in keras.tree.flatten([given.get("loss"), given.get("metrics")]):
            if getattr(objective, "ignore_class", None) == 0 != self.pad_id:
                raise ValueError(
                    f"{type(objective).__name__} ignores id 0, but this model pads with "
                    f"{self.pad_id}. Give it `ignore_class=model.pad_id`."
                )
        if (
            keras.backend.backend() == "tensorflow"
            and given.get("jit_compile", "auto") == "auto"
            and not given.get("run_eagerly")
            and self.distribute_strategy.num_replicas_in_sync == 1
        ):
            given["jit_compile"] = True
        super().compile(**given)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras restores no optimiser for a class that overrides `compile`, unless it has this too.
        if config:
            self.compile(**keras.saving.deserialize_keras_object(config))
            if self.optimizer is not None:
                self.optimizer.build(self.trainable_variables)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        strategy = getattr(self, "distribute_strategy", None)  # Keras divides by the replicas
        replicas = strategy.num_replicas_in_sync if strategy else 1
        self._token_loss.update_state(loss * replicas, ops.sum(is_real(y, self.pad_id)))
        return loss

    @property
    def metrics(self) -> list[keras.Metric]:
        """Keras's own "loss" weights batches by rows. The one reported here counts tokens."""
        return [self._token_loss, *(metric for metric in super().metrics if metric.name != "loss")]

    def get_config(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self).__init__).parameters
        names = [name for name in parameters if name not in ("self", "args", "kwargs")]
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            **{name: getattr(self, name) for name in names},
        }
