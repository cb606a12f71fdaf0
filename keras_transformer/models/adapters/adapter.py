"""`adapt`: any Keras model from ids to logits, as a translator or a language model."""

import functools
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.keras_support import signatures
from keras_transformer.layers.keras_support.calls import keeps_cache
from keras_transformer.layers.keras_support.graphs import unfold
from keras_transformer.layers.keras_support.parts import is_stock
from keras_transformer.layers.recording import recording
from keras_transformer.models.adapters import probing, special_ids
from keras_transformer.models.adapters.cached import CachedDecoder
from keras_transformer.models.adapters.full_pass import FullPass, RepeatedPasses
from keras_transformer.models.adapters.special_ids import NO_ID, SpecialId, SpecialIds
from keras_transformer.models.attention_maps import named_layers
from keras_transformer.models.decodable import Decodable, from_protocol
from keras_transformer.models.encoder import EncoderModel
from keras_transformer.models.protocol import Nest, OutputWeights
from keras_transformer.models.token_model import TokenModel
from keras_transformer.support.common import Shape, Tensor


def adapt(
    model: Any,
    *,
    pad_id: SpecialId = "auto",
    start_id: SpecialId = "auto",
    end_id: SpecialId = "auto",
    features: Shape | None = None,
) -> Decodable:
    """The model in the form that decoding uses. Its `has_cache` tells how it will be decoded.

    This calls the model a few times, so do it once, and outside any graph.

    Args:
        model: A Keras model from `(source, target_ids)`, or from ids alone, to logits or
            probabilities `(B, T, V)`.
        pad_id, start_id, end_id: For a model that has none; see `special_ids.resolve`.
        features: The shape of one source, where that is floats and the model does not declare it.
    """
    if isinstance(model, Decodable):
        return model
    if isinstance(model, EncoderModel):
        raise ValueError("This is an encoder, which reads a text and writes none.")
    if (presented := from_protocol(model)) and _steps_can_be_trusted(model):
        return presented
    if not isinstance(model, keras.Model):
        raise ValueError(
            f"A {type(model).__name__} cannot be decoded. Give a Keras model, or an object with "
            "`pad_id`, `start_id`, `end_id`, `encode`, `initial_state` and `decode_step`."
        )
    ids = special_ids.resolve(model, pad_id, start_id, end_id)
    full_pass, size = probing.find_full_pass(model, ids.pad, features)
    ids = ids.for_language_model() if full_pass.source_shape is None else ids
    return Adapter(full_pass, size, ids, _cached_steps(model, full_pass))


def _steps_can_be_trusted(model: Any) -> bool:
    """Our models' steps know nothing of a user's `call`, and a user's part is tried first."""
    if not isinstance(model, TokenModel) or signatures.overrides(
        model, "decode_step", "next_logits"
    ):
        return True
    return not signatures.overrides(model, "call", "decoder_outputs") and is_stock(model)


def _cached_steps(model: keras.Model, full_pass: FullPass) -> Any:
    """A way to decode with a cache, if the model's parts say that they allow one."""
    if not isinstance(model, TokenModel):
        return CachedDecoder.of(full_pass)
    is_own = not signatures.overrides(model, "call", "decoder_outputs")
    return from_protocol(model) if is_own and keeps_cache(getattr(model, "decoder", None)) else None


class Adapter(Decodable):
    """A Keras model that is decoded with a cache if a trial confirms it, or by full passes."""

    def __init__(self, full_pass: FullPass, size: int, ids: SpecialIds, cached: Any) -> None:
        super().__init__(full_pass.model)
        self.full_pass, self.ids, self.output_size = full_pass, ids, size
        self.pad_id, self.start_id, self.end_id = ids.pad, ids.start, ids.end
        self.has_source, self.vocabulary_size = full_pass.source_shape is not None, size
        self.max_positions = probing.longest_target(full_pass, size)
        if full_pass.source_shape is not None:
            self._learn_of_the_source(full_pass.source_shape)
        self.has_cache = bool(cached) and probing.equals_full_pass(
            cached, full_pass, size, ids.start
        )
        self.decoder = cached if self.has_cache else RepeatedPasses(full_pass, self.max_positions)
        self.skips_empty_beams = self.decoder.skips_empty_beams

    def _learn_of_the_source(self, shape: Shape) -> None:
        full_pass, size = self.full_pass, self.output_size
        if self.pad_id is None:  # the search fills its results with one
            self.pad_id = NO_ID
        if self.start_id is None or not 0 <= self.start_id < size:
            raise ValueError(
                f"`start_id` is {self.start_id}, but the model's ids run from 0 to {size - 1}. "
                "Give the id that its targets began with in training."
            )
        self.source_shape, self.declares_source = shape, True
        self.source_dim = None if full_pass.reads_ids else shape[-1]
        self.max_source_length = probing.longest_source(full_pass, size)
        self.vocabulary_size = _source_vocabulary_size(full_pass)
        self._cross_attentions = probing.cross_attentions(full_pass, size)

    @functools.cached_property
    def ignores_padding(self) -> bool:  # type: ignore[override]
        return probing.ignores_padding(self.full_pass, self.output_size)

    @property
    def may_be_padded(self) -> bool:  # type: ignore[override]
        """Whether a source gives the same logits beside a longer one as it does alone."""
        if not self.has_source:
            return True
        if self.source_dim is not None:  # nothing tells what would pad its features
            return False
        return self.ids.pad is not None and (bool(self.source_shape[0]) or self.ignores_padding)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """A translator's scores hold the "cross" weights alone, if it has any."""
        if not self.has_source:
            return self.full_pass(None, inputs)
        with recording(with_scores := options.get("return_attention_scores", False)) as records:
            logits = self.full_pass(*inputs)
        if not with_scores:
            return logits
        sources, targets = (ops.shape(x)[1] for x in inputs)
        maps = probing.by_use(records)
        cross = [maps[use][:, :, :targets, :sources] for use in self._cross_attentions]
        return logits, {"cross": cross} if cross else {}

    def encode(self, source: Tensor) -> Nest:
        return self.decoder.encode(source)

    def empty_cache(self, memory: Nest, rows: Tensor, length: Tensor | None) -> Nest:
        return self.decoder.empty_cache(memory, rows, length)

    def step(self, *arguments: Any, **options: Any) -> tuple[Tensor, Nest]:
        return self.decoder.step(*arguments, **options)

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        return self.decoder.output_weights(ids)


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
