"""A model with its tokenizers, as functions of sentences: tokenise, search or score, detokenise."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.exporting.backbone import DecodingBackbone
from keras_transformer.exporting.batches import in_batches
from keras_transformer.exporting.guards import checked
from keras_transformer.exporting.sampling import Draws, text_keys
from keras_transformer.exporting.signatures import MAX_INPUT_IDS, MAX_OUTPUT_IDS
from keras_transformer.generation.constrained import search_with_phrases
from keras_transformer.generation.loop import Sampler, Stops
from keras_transformer.generation.options import SearchOptions
from keras_transformer.generation.phrases import Phrases
from keras_transformer.generation.prefixes import Prefixes
from keras_transformer.generation.sampling import Sampling
from keras_transformer.generation.search import Limits, NoSpecialIds, Results, Scored, search
from keras_transformer.generation.shortlist import Lexicon, shortlisted_ids
from keras_transformer.generation.steps import seldom
from keras_transformer.generation.well_formed import WellFormed
from keras_transformer.layers.kernels.attention import whole_matrices
from keras_transformer.models.protocol import OutputWeights
from keras_transformer.prose.answers import Found, Sentences
from keras_transformer.prose.clauses import Lengths
from keras_transformer.prose.required import Required
from keras_transformer.tokenizers.tokenizer import Tokenizer

# In one batch: the pieces of all hypotheses at their caps, and the pieces that are scored at once.
_SEARCH_BUDGET, _SCORE_BUDGET = 2**15, 2**11
_UNRECORDED_LENGTHS = Lengths(usual=64, longest=128)
_SHORT_SENTENCE = 24  # pieces; no model is too weak to be given this many
_STRINGS = tf.TensorSpec([None], tf.string)


def default_caps(source_lengths: tf.Tensor, target: Tokenizer) -> tf.Tensor:
    return tf.maximum(2 * source_lengths, target.metadata.longest_output or 0) + 10


def horizons(source_lengths: tf.Tensor) -> tf.Tensor:
    """A length that outputs seldom pass."""
    return 2 * source_lengths + 10


class SentenceModel:
    tracing: Any = staticmethod(whole_matrices)  # no sentence is long enough to need chunks

    def __init__(
        self,
        backbone: DecodingBackbone,
        source: Tokenizer,
        target: Tokenizer,
        lexicon: Lexicon | None,
    ) -> None:
        self.backbone, self.model = backbone, backbone.model
        self.source, self.target, self.lexicon = source, target, lexicon
        self.limit = min(MAX_INPUT_IDS, self.model.max_source_length or MAX_INPUT_IDS)
        self.target_limit = min(MAX_INPUT_IDS, self.model.max_positions or MAX_INPUT_IDS)
        # A model that reads its padding would answer differently beside a longer sentence.
        self._shares_batches = self.model.ignores_padding
        self._shares_batches |= bool(source.row_length)
        self._attention = tf.function(
            self._cross_attention, input_signature=[_STRINGS, _STRINGS], autograph=False
        )

    def lengths(self) -> Lengths:
        """The sentences that the model was trained on, within what it can be given."""
        metadata = self.source.metadata
        room = self.limit - len(self.source.encode(""))  # for the task prefix and the end id
        longest = max(metadata.longest or _UNRECORDED_LENGTHS.longest, _SHORT_SENTENCE)
        return Lengths(
            metadata.usual_length or _UNRECORDED_LENGTHS.usual, max(min(longest, room), 1)
        )

    def source_ids(self, name: str, sentences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Padded ids, and how many each row has. Nothing is cut: too many are refused."""
        ids = self.source.tokenize(sentences, source=True)
        return self._ids(name, self.source, ids, self.limit)

    def target_ids(self, name: str, sentences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._ids(name, self.target, self.target.tokenize(sentences), self.target_limit)

    def source_rows(self, ids: tf.Tensor, lengths: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return _rows(ids, lengths, rows, min(self.source.row_length or 1, self.limit))

    def keys(self, sources: tf.Tensor) -> tf.Tensor:
        """A number for each source, so that one seed draws differently for each."""
        return text_keys(sources)

    def default_caps(self, source_lengths: tf.Tensor) -> tf.Tensor:
        return default_caps(source_lengths, self.target)

    def horizons(self, source_lengths: tf.Tensor) -> tf.Tensor:
        return horizons(source_lengths)

    def translate(
        self,
        sentences: Sentences,
        options: SearchOptions,
        draws: Draws,
        wanted: tf.Tensor,
        width: tf.Tensor,
    ) -> Found:
        """`(N, width)` answers. `options`, `draws` and `wanted`, a count, are each text's."""
        source_ids, lengths = self.source_ids("text", sentences.source)
        prefixes = tf.cond(
            tf.reduce_all(sentences.prefix == ""),
            lambda: sentences.prefix,
            lambda: self._short_enough(sentences.prefix),
        )
        beam_sizes, penalties, max_lengths, shortlist, wanted = (
            tf.gather(values, sentences.row)
            for values in (
                options.beam_size,
                options.length_penalty,
                options.max_length,
                options.shortlist,
                wanted,
            )
        )
        chosen = max_lengths > 0
        caps = tf.where(chosen, max_lengths, self.default_caps(lengths))
        # A generous cap must not keep the search waiting on every sentence.
        limits = Limits(beam_sizes, penalties, caps, tf.where(chosen, caps, self.horizons(lengths)))

        def batch(rows: tf.Tensor) -> Found:
            rest: Any = prefixes, sentences.required, limits, chosen, shortlist
            rest = tf.nest.map_structure(lambda x: x if x is None else tf.gather(x, rows), rest)
            source = self.source_rows(source_ids, lengths, rows)

            def sampling() -> Sampling:
                keys = self.keys(tf.gather(sentences.source, rows))
                return draws.sampling(tf.gather(sentences.row, rows), keys)

            ids, scores = self._search(
                source, *rest, draws=draws.on, sampling=sampling, width=width
            )
            texts = self.target.detokenize(tf.reshape(ids, [-1, tf.shape(ids)[2]]))
            capped = ~tf.reduce_any(ids == self.model.end_id, axis=2)
            return Found(tf.reshape(texts, tf.shape(scores)), scores, capped)

        empty = Found(*(tf.fill([0, width], value) for value in ("", 0.0, False)))
        costs = tf.maximum(caps, lengths) * beam_sizes
        budget = _SEARCH_BUDGET * self._shares_batches
        found = in_batches(batch, empty, lengths=lengths, costs=costs, budget=budget)
        unwanted = tf.range(width) >= wanted[:, None]  # or they would depend on the other texts
        return found._replace(score=tf.where(unwanted, -math.inf, found.score))

    def score(self, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """The log-probability of each target, given its source."""
        source_ids, source_lengths = self.source_ids("source", sources)
        target_ids, target_lengths = self.target_ids("target", targets)

        def batch(rows: tf.Tensor) -> tf.Tensor:
            labels = _rows(target_ids, target_lengths, rows)
            source = self.source_rows(source_ids, source_lengths, rows)
            inputs = source, self._decoder_inputs(labels)
            with self.tracing():
                logits = tf.cast(self.model(inputs), tf.float32)
            log_probs = tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=2)
            return tf.reduce_sum(tf.where(labels != self.model.pad_id, log_probs, 0.0), axis=1)

        costs = tf.maximum(source_lengths, target_lengths)
        budget = _SCORE_BUDGET * self._shares_batches
        return in_batches(batch, tf.zeros([0]), lengths=costs, costs=costs, budget=budget)

    @functools.cached_property
    def has_attention(self) -> bool:
        return self._attention.get_concrete_function().structured_outputs is not None

    def attend(self, source_parts: tf.Tensor, target_parts: tf.Tensor) -> tf.Tensor:
        """`(m, n)`: how much each part of one translation attends to each part of its source."""
        if not self.has_attention:
            return tf.zeros([tf.size(target_parts), tf.size(source_parts)])
        return self._attention(source_parts, target_parts)

    def _cross_attention(
        self, source_parts: tf.Tensor, target_parts: tf.Tensor
    ) -> tf.Tensor | None:
        source, target = (tf.strings.reduce_join(x)[None] for x in (source_parts, target_parts))
        source_ids = self.source_rows(*self.source_ids("source", source), [0])
        labels = self.target.pad(self.target.with_end(self.target.tokenize(target)))
        # A search may have run to the very last position.
        labels = tf.reshape(labels, [1, -1])[:, : self.model.max_positions]
        inputs = source_ids, self._decoder_inputs(labels)
        _, weights = self.model(inputs, return_attention_scores=True)
        if "cross" not in (weights or {}):
            return None
        heads = tf.cast(tf.concat(weights["cross"], axis=1)[0], tf.float32)  # (heads, T, S)
        attention = tf.reduce_mean(heads, axis=0)
        rows = _membership(target_parts, self.target, tf.shape(attention)[0], source=False)
        columns = _membership(source_parts, self.source, tf.shape(attention)[1], source=True)
        return tf.matmul(rows @ attention, columns, transpose_b=True)

    def _search(
        self,
        source_ids: tf.Tensor,
        prefix: tf.Tensor,
        required: Required | None,
        limits: Limits,
        cap_is_chosen: tf.Tensor,
        shortlist: tf.Tensor,
        *,
        draws: tf.Tensor,
        sampling: Callable[[], Sampling],
        width: tf.Tensor,
    ) -> Results:
        prefixes = Prefixes(prefix, self.target)
        phrases, owed, extra_ids = None, prefixes.lengths, []
        if required is not None:
            whole_words = required.phrases != ""
            phrases = Phrases(
                self.target, required.phrases, required.exact, whole_words, required.after
            )
            owed, extra_ids = owed + phrases.lengths, phrases.ids
        caps = tf.where(cap_is_chosen, limits.caps, tf.minimum(limits.caps + owed, MAX_OUTPUT_IDS))
        limits = limits._replace(caps=caps, horizons=limits.horizons + owed)

        with self.backbone.running() as weights, self.tracing():
            scored = self._scored(source_ids, shortlist, prefix, extra_ids, weights)
            well_formed = WellFormed(self.target, scored.ids)

            def or_drawn(allowed: tf.Tensor, searched: Callable[[], Results]) -> Results:
                def drawn() -> Results:
                    return self._sample(source_ids, limits.caps, sampling(), scored, well_formed)

                return seldom(draws & allowed, drawn, searched)

            inputs = self.model, source_ids, limits
            common = {"num_results": width, "scored": scored, "processors": [prefixes, well_formed]}
            if required is None or phrases is None:
                return or_drawn(True, functools.partial(search, *inputs, **common))
            return search_with_phrases(
                *inputs, phrases, accepts=required.met_by, in_place_of_search=or_drawn, **common
            )[0]

    def _sample(
        self,
        source: tf.Tensor,
        caps: tf.Tensor,
        sampling: Sampling,
        scored: Scored,
        well_formed: WellFormed,
    ) -> Results:
        """One sample for each source, in the form of a search's results."""
        model, ones = self.model, tf.ones_like(caps)
        size = tf.minimum(tf.reduce_max(caps), model.max_positions or MAX_OUTPUT_IDS)
        stops = Stops(caps, tf.constant([model.end_id]), size)
        processors: list[Any] = [NoSpecialIds(model, scored.ids), well_formed]
        written = Sampler(model, stops, sampling, processors=processors).run(
            source, ones[:, None] * model.start_id, ones, scored.output_weights
        )
        return Results(written.ids[:, None], tf.zeros([tf.size(caps), 1]))

    def _scored(
        self,
        source_ids: tf.Tensor,
        wanted: tf.Tensor,
        prefix: tf.Tensor,
        extra_ids: tf.Tensor,
        weights: OutputWeights,
    ) -> Scored:
        """The whole vocabulary, unless every sentence asks for less and none has a prefix."""
        model, lexicon = self.model, self.lexicon
        size = model.output_size

        if lexicon is None:
            message = "This model has no shortlist. `keras-transformer train` stores one."
            return Scored(checked(tf.range(size), ~wanted, message), weights)

        def shortlisted() -> Scored:
            shared, extra = self.source is self.target, tf.cast(extra_ids, tf.int32)
            ids = shortlisted_ids(lexicon, source_ids, size, copy=shared, extra=extra)
            return Scored(ids, model.output_weights(ids))

        everything = Scored(tf.range(size), weights)
        return tf.cond(tf.reduce_all(wanted & (prefix == "")), shortlisted, lambda: everything)

    def _ids(
        self, name: str, tokenizer: Tokenizer, ids: tf.RaggedTensor, limit: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        lengths = tf.cast(ids.row_lengths(), tf.int32) + int(tokenizer.end_id is not None)
        message = f"A `{name}` is over the limit of {limit} pieces. Split it up."
        lengths = checked(lengths, lengths <= limit, message)
        with tf.control_dependencies([lengths]):
            ids = ids.with_flat_values(tf.identity(ids.flat_values))
        return tokenizer.pad(tokenizer.with_end(ids)), lengths

    def _short_enough(self, prefixes: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies(self.target_ids("prefix", prefixes)):
            return tf.identity(prefixes)

    def _decoder_inputs(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=self.model.start_id)


def _rows(ids: tf.Tensor, lengths: tf.Tensor, rows: tf.Tensor, least: int = 1) -> tf.Tensor:
    """Some rows of padded ids, with no more padding than they need."""
    return tf.gather(ids, rows)[:, : tf.maximum(tf.reduce_max(tf.gather(lengths, rows)), least)]


def _membership(
    parts: tf.Tensor, tokenizer: Tokenizer, length: tf.Tensor, source: bool
) -> tf.Tensor:
    """`(parts, length)`: 1 where a part of a sentence has a share in a piece.

    A part ends at the piece at which the sentence would end if it stopped there.
    """
    sizes = tf.pad(tf.cumsum(tf.strings.length(parts)), [[1, 0]])
    sentence = tf.fill(tf.shape(sizes), tf.strings.reduce_join(parts))
    beginnings = tf.strings.substr(sentence, tf.zeros_like(sizes), sizes)
    counts = tf.cast(tokenizer.tokenize(beginnings, source).row_lengths(), tf.int32)[:, None]
    place, ends = tf.range(length), counts[1:]
    return tf.cast((place >= tf.minimum(counts[:-1], ends - 1)) & (place < ends), tf.float32)
