"""The one form in which searching, sampling and exporting know a model: a prefill, and a step."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.keras_support import signatures
from keras_transformer.models import protocol
from keras_transformer.models.protocol import Live, Nest, OutputWeights
from keras_transformer.support.common import Tensor


class Decodable:
    """A translator or a language model. `adapters.adapt` gives any model this form.

    Attributes:
        has_source: Whether it is a translator. A language model's `memory` is `()`.
        source_dim: The width of a source of features, or None for ids.
        declares_source: Whether the model tells which of the two it reads.
        vocabulary_size, output_size: The number of ids that it reads, and of its logits, if known.
        max_positions, max_source_length: The longest target and source, if there is a limit.
        has_cache: Whether a step computes only its own tokens.
        has_fixed_shapes: Whether the cache can keep its shapes, so that a loop compiles.
        skips_empty_beams: Whether a step takes only the `live` beams, or all of them.
        ignores_padding: Whether padding after a source or a target changes no logit.
    """

    has_source: bool
    pad_id: Any
    start_id: Any
    end_id: Any
    vocabulary_size: Any
    output_size: Any
    has_cache = has_fixed_shapes = ignores_padding = may_be_padded = True
    skips_empty_beams = False

    def __init__(self, model: Any) -> None:
        self.model = model
        self.pad_id, self.start_id, self.end_id = (
            getattr(model, f"{name}_id", None) for name in ("pad", "start", "end")
        )
        self.source_dim = getattr(model, "source_dim", None)
        self.declares_source = hasattr(model, "source_dim")
        self.vocabulary_size = getattr(model, "vocabulary_size", None)
        self.output_size = getattr(model, "target_vocabulary_size", None) or self.vocabulary_size
        self.max_positions = getattr(model, "max_positions", None)
        self.max_source_length = getattr(model, "max_source_length", self.max_positions)

    def prefill(
        self,
        inputs: Tensor,
        length: Tensor | None = None,
        position: Tensor | None = None,
        weights: OutputWeights = (),
    ) -> tuple[Nest, Nest]:
        """Read a source, or a prompt that begins at `position`. Gives the memory and the cache.

        The cache has a row for each of `inputs`. It grows, unless it is given a `length`.
        """
        memory = self.encode(inputs) if self.has_source else ()
        cache = self.empty_cache(memory, ops.shape(inputs)[0], length)
        if not self.has_source:
            _, cache = self.step(inputs, position, memory, cache, weights)
        return memory, cache

    def step(
        self,
        ids: Tensor,
        position: Tensor,
        memory: Nest,
        cache: Nest,
        weights: OutputWeights = (),
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        """The logits `(N, V)` that follow the last of `ids` `(N, T)`, and the next cache.

        Args:
            position: The first id's: a number, or `(N,)`.
            weights: From `output_weights`, to prepare them only once or to score a shortlist.
            live: In a beam search, the beams that the `N` rows are. Else there is one a source.
        """
        raise NotImplementedError

    def encode(self, source: Tensor) -> Nest:
        raise NotImplementedError

    def empty_cache(self, memory: Nest, rows: Tensor, length: Tensor | None) -> Nest:
        raise NotImplementedError

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        """Those that give the logits of `ids`, or of every id; or `()`, if there are none such."""
        has_them = isinstance(self.model, protocol.HasOutputWeights)
        return self.model.output_weights(ids) if has_them else ()

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """A full pass, as a `Transformer` or a `LanguageModel` is called."""
        return self.model(inputs, **options)

    @property
    def weights(self) -> list[keras.Variable]:
        return list(self.model.weights) if isinstance(self.model, keras.Layer) else []


class FromSearchable(Decodable):
    has_source = True

    def __init__(self, model: protocol.Searchable) -> None:
        super().__init__(model)
        self.has_fixed_shapes = isinstance(model, protocol.HasFixedState)
        # A subclass's own `decode_step` holds against the `decode_live` that it has inherited.
        self.skips_empty_beams = isinstance(model, protocol.SkipsEmptyBeams) and (
            signatures.overrides(model, "decode_live")
            or not signatures.overrides(model, "decode_step")
        )

    def encode(self, source: Tensor) -> Nest:
        return self.model.encode(source)

    def empty_cache(self, memory: Nest, rows: Tensor, length: Tensor | None) -> Nest:
        if length is not None and self.has_fixed_shapes:
            return self.model.fixed_state(memory, length)
        return self.model.initial_state(memory, 1)

    def step(
        self,
        ids: Tensor,
        position: Tensor,
        memory: Nest,
        cache: Nest,
        weights: OutputWeights = (),
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        position = ops.max(position) if len(getattr(position, "shape", ())) else position
        seen, given = (position, memory, cache), _keyword(weights)
        if live is not None and self.skips_empty_beams:
            return self.model.decode_live(ops.reshape(ids, (-1,)), *seen, live, **given)
        by_sentence = ids if live is None else ops.reshape(ids, ops.shape(live.rows))
        logits, cache = self.model.decode_step(by_sentence, *seen, **given)
        return ops.reshape(logits, (ops.shape(ids)[0], ops.shape(logits)[2])), cache


class FromContinuable(Decodable):
    has_source = False

    def empty_cache(self, memory: Nest, rows: Tensor, length: Tensor | None) -> Nest:
        return self.model.empty_cache(rows, length)

    def step(
        self,
        ids: Tensor,
        position: Tensor,
        memory: Nest,
        cache: Nest,
        weights: OutputWeights = (),
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        return self.model.next_logits(ids, position, cache, **_keyword(weights))


def from_protocol(model: Any) -> Decodable | None:
    """Either of the two documented protocols, or None for a model that follows neither."""
    if isinstance(model, protocol.Continuable):
        return FromContinuable(model)
    return FromSearchable(model) if isinstance(model, protocol.Searchable) else None


def _keyword(weights: OutputWeights) -> dict[str, OutputWeights]:
    return {"output_weights": weights} if weights else {}
