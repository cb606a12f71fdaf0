"""`adapt`: any Keras model from ids to logits, as a translator or a language model."""

import functools
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor
from keras_transformer.layers import TokenEmbedding
from keras_transformer.layers.recording import recording
from keras_transformer.models.adapters import probing
from keras_transformer.models.adapters.cached import CachedDecoder
from keras_transformer.models.adapters.calls import unfold
from keras_transformer.models.adapters.full_pass import FullPass, RepeatedPasses
from keras_transformer.models.attention_maps import named_layers
from keras_transformer.models.protocol import Continuable, Nest, OutputWeights, Searchable


def adapt(
    model: Any,
    *,
    pad_id: int | None = 0,
    start_id: int | None = 2,
    end_id: int | None = 3,
    features: Shape | None = None,
) -> Any:
    """The model as a `Searchable` or a `Continuable`. One that already is comes back as it is.

    This calls the model a few times, so do it once, and outside any graph.

    Args:
        model: A Keras model from `(source, target_ids)`, or from ids alone, to logits or
            probabilities `(B, T, V)`.
        pad_id, start_id, end_id: For a model that has none. Its attributes of those names come
            first, and so does the `pad_id` of its `TokenEmbedding`.
        features: The shape of one source, where that is floats and the model does not declare it.
    """
    if isinstance(model, Searchable | Continuable):
        return model
    if not isinstance(model, keras.Model):
        raise ValueError(
            f"A {type(model).__name__} cannot be decoded. Give a Keras model, or an object with "
            "`pad_id`, `start_id`, `end_id`, `encode`, `initial_state` and `decode_step`."
        )
    if isinstance(model, _HasIds):
        pad_id, start_id, end_id = model.pad_id, model.start_id, model.end_id
    elif len(pad_ids := {layer.pad_id for layer in _embeddings(model)}) == 1:
        (own,) = pad_ids
        pad_id = pad_id if own is None else own
    full_pass, size = probing.find_full_pass(model, pad_id, features)
    kind = LanguageAdapter if full_pass.source_shape is None else TranslationAdapter
    return kind(full_pass, size, start_id, end_id)


class Adapter:
    """What both kinds of adapter know of their `model`."""

    def __init__(
        self, full_pass: FullPass, size: int, start_id: int | None, end_id: int | None
    ) -> None:
        self.model, self.full_pass = full_pass.model, full_pass
        self.pad_id, self.start_id, self.end_id = full_pass.pad_id, start_id, end_id
        self.target_vocabulary_size = size
        self.compute_dtype = self.model.compute_dtype
        self.max_positions = probing.longest_target(full_pass, size)
        self.decoder: CachedDecoder | RepeatedPasses = RepeatedPasses(full_pass, self.max_positions)
        cached = CachedDecoder.of(full_pass)
        if cached is not None and probing.equals_full_pass(cached, size, start_id):
            self.decoder = cached

    @property
    def weights(self) -> list[keras.Variable]:
        return self.model.weights

    @property
    def has_cache(self) -> bool:
        return isinstance(self.decoder, CachedDecoder)

    @functools.cached_property
    def ignores_padding(self) -> bool:
        return probing.ignores_padding(self.full_pass, self.target_vocabulary_size)

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        return self.decoder.output_weights(ids)


class TranslationAdapter(Adapter):
    """A model from `(source, target_ids)` to logits, as a `Searchable`."""

    def __init__(
        self, full_pass: FullPass, size: int, start_id: int | None, end_id: int | None
    ) -> None:
        super().__init__(full_pass, size, start_id, end_id)
        if start_id is None or not 0 <= start_id < size:
            raise ValueError(
                f"`start_id` is {start_id}, but the model's ids run from 0 to {size - 1}. Give the "
                "id that its targets began with in training."
            )
        assert full_pass.source_shape is not None
        self.source_shape = full_pass.source_shape
        self.source_dim = None if full_pass.reads_ids else self.source_shape[-1]
        self.max_source_length = probing.longest_source(full_pass, size)
        self.vocabulary_size = _source_vocabulary_size(full_pass)
        self._cross_attentions = probing.cross_attentions(full_pass, size)

    def __call__(self, inputs: tuple[Tensor, Tensor], return_attention_scores: bool = False) -> Any:
        """As a `Transformer` is called, but the scores hold the "cross" weights alone, if any."""
        with recording(return_attention_scores) as records:
            logits = self.full_pass(*inputs)
        if not return_attention_scores:
            return logits
        sources, targets = (ops.shape(x)[1] for x in inputs)
        maps = probing.by_use(records)
        cross = [maps[use][:, :, :targets, :sources] for use in self._cross_attentions]
        return logits, {"cross": cross} if cross else {}

    def encode(self, source: Tensor) -> Nest:
        return self.decoder.encode(source)

    def initial_state(self, memory: Nest, beam_size: Tensor) -> Nest:
        return self.decoder.empty_state(_rows(memory) * beam_size, None)

    def fixed_state(self, memory: Nest, length: Tensor) -> Nest:
        return self.decoder.empty_state(_rows(memory), length)

    def decode_step(
        self,
        token_ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        output_weights: OutputWeights = (),
    ) -> tuple[Tensor, Nest]:
        ids = ops.reshape(token_ids, (-1, 1))
        logits, state = self.decoder.next_logits(ids, position, memory, state, output_weights)
        return ops.reshape(logits, (*ops.shape(token_ids), ops.shape(logits)[-1])), state


class LanguageAdapter(Adapter):
    """A model from ids to logits, as a `Continuable`."""

    @property
    def vocabulary_size(self) -> int:
        return self.target_vocabulary_size

    def __call__(self, ids: Tensor) -> Tensor:
        return self.full_pass(None, ids)

    def empty_cache(self, batch_size: Tensor, length: Tensor) -> Nest:
        return self.decoder.empty_state(batch_size, length)

    def next_logits(
        self, ids: Tensor, position: Tensor, cache: Nest, output_weights: OutputWeights = ()
    ) -> tuple[Tensor, Nest]:
        return self.decoder.next_logits(ids, position, None, cache, output_weights)


@runtime_checkable
class _HasIds(Protocol):
    pad_id: int | None
    start_id: int | None
    end_id: int | None


def _embeddings(model: keras.Model) -> Iterator[TokenEmbedding]:
    return (layer for layer, _ in named_layers(model) if isinstance(layer, TokenEmbedding))


def _source_vocabulary_size(full_pass: FullPass) -> int | None:
    """The rows of the table that the source's ids are looked up in, where that can be told."""
    if not full_pass.reads_ids:
        return None
    readers = [full_pass.model]
    if graph := unfold(full_pass.model):
        source = graph[0][keras.tree.flatten(full_pass.layout).index("source")]
        readers = [call.operation for call in graph[1] if source in call.inputs]
    readers = [reader for reader in readers if isinstance(reader, keras.Layer)]
    parts = [part for reader in readers for part, _ in named_layers(reader)]
    sizes = {part.input_dim for part in parts if isinstance(part, keras.layers.Embedding)}
    return sizes.pop() if len(sizes) == 1 else None


def _rows(memory: Nest) -> Tensor:
    return ops.shape(keras.tree.flatten(memory)[0])[0]
