"""`adapt`: any Keras model from ids to logits, as a translator or a language model."""

import functools
from typing import Any

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor
from keras_transformer.layers.parts import is_stock
from keras_transformer.layers.recording import recording
from keras_transformer.models.adapters import probing, special_ids
from keras_transformer.models.adapters.cached import CachedDecoder
from keras_transformer.models.adapters.calls import unfold
from keras_transformer.models.adapters.full_pass import FullPass, RepeatedPasses
from keras_transformer.models.adapters.special_ids import NO_ID, SpecialId, SpecialIds
from keras_transformer.models.attention_maps import named_layers
from keras_transformer.models.protocol import Continuable, Nest, OutputWeights, Searchable
from keras_transformer.models.token_model import TokenModel


def adapt(
    model: Any,
    *,
    pad_id: SpecialId = "auto",
    start_id: SpecialId = "auto",
    end_id: SpecialId = "auto",
    features: Shape | None = None,
) -> Any:
    """The model as a `Searchable` or a `Continuable`. One that already is comes back as it is.

    This calls the model a few times, so do it once, and outside any graph.

    Args:
        model: A Keras model from `(source, target_ids)`, or from ids alone, to logits or
            probabilities `(B, T, V)`.
        pad_id, start_id, end_id: For a model that has none; see `special_ids.resolve`.
        features: The shape of one source, where that is floats and the model does not declare it.
    """
    if isinstance(model, Searchable | Continuable) and _decodes_as_it_is_called(model):
        return model
    if not isinstance(model, keras.Model):
        raise ValueError(
            f"A {type(model).__name__} cannot be decoded. Give a Keras model, or an object with "
            "`pad_id`, `start_id`, `end_id`, `encode`, `initial_state` and `decode_step`."
        )
    ids = special_ids.resolve(model, pad_id, start_id, end_id)
    full_pass, size = probing.find_full_pass(model, ids.pad, features)
    if full_pass.source_shape is None:
        return LanguageAdapter(full_pass, size, ids.for_language_model())
    return TranslationAdapter(full_pass, size, ids)


def _decodes_as_it_is_called(model: Any) -> bool:
    """Our models' steps know nothing of a user's `call` or parts. A user's own steps do."""
    if not isinstance(model, TokenModel):
        return True

    def is_ours(*names: str) -> bool:
        methods = (getattr(model, name) for name in names if hasattr(model, name))
        return all(method.__module__.startswith("keras_transformer.") for method in methods)

    is_unchanged = is_ours("call", "decoder_outputs") and is_stock(model)
    return is_unchanged or not is_ours("decode_step", "next_logits")


class Adapter:
    """What both kinds of adapter know of their `model`."""

    def __init__(self, full_pass: FullPass, size: int, ids: SpecialIds) -> None:
        self.model, self.full_pass, self.ids = full_pass.model, full_pass, ids
        self.pad_id, self.start_id, self.end_id = ids.pad, ids.start, ids.end
        self.target_vocabulary_size = size
        self.compute_dtype = self.model.compute_dtype
        self.max_positions = probing.longest_target(full_pass, size)
        self.decoder: CachedDecoder | RepeatedPasses = RepeatedPasses(full_pass, self.max_positions)
        cached = CachedDecoder.of(full_pass)
        if cached is not None and probing.equals_full_pass(cached, size, ids.start):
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

    def __init__(self, full_pass: FullPass, size: int, ids: SpecialIds) -> None:
        super().__init__(full_pass, size, ids)
        if ids.pad is None:  # the search fills its results with one
            self.pad_id = NO_ID
        if (start_id := ids.start) is None or not 0 <= start_id < size:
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

    @property
    def may_be_padded(self) -> bool:
        """Whether a source gives the same logits beside a longer one as it does alone."""
        if self.source_dim is not None:  # nothing tells what would pad its features
            return False
        return self.ids.pad is not None and (bool(self.source_shape[0]) or self.ignores_padding)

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
