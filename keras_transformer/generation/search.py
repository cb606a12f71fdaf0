"""Section 6.1's beam search, as a loop of four steps: score, constrain, choose, retire."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.generation.candidates import Likeliest
from keras_transformer.generation.options import SearchOptions
from keras_transformer.generation.processors import Hypotheses, LogitsProcessor
from keras_transformer.generation.steps import Chooser, Following, gather, minus_infinity
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.protocol import Live, Nest, OutputWeights

# A hypothesis that falls this many nats behind the best is dropped (Freitag and Al-Onaizan 2017).
# A wider beam or a stronger length penalty than the default widens it in proportion.
MARGIN = 2.5


class Limits(NamedTuple):
    """How widely and how far to search each sentence; each field is `(B,)`."""

    beam_sizes: tf.Tensor
    length_penalties: tf.Tensor
    caps: tf.Tensor  # the most ids to write
    # A length that outputs seldom pass. A sentence need not wait for a hypothesis that could win
    # only by passing it and by doubling its own length. By default, the cap.
    horizons: tf.Tensor | None = None


class Scored(NamedTuple):
    """The ids to score, which may be a shortlist, and `model.output_weights` for them, if any."""

    ids: tf.Tensor
    output_weights: OutputWeights = ()


class Results(NamedTuple):
    """Each sentence's `N` best hypotheses, best first. Places not filled score minus infinity."""

    ids: tf.Tensor  # (B, N, T); the end id, unless the length cap came first, then padding
    scores: tf.Tensor  # (B, N)


class Sentences(NamedTuple):
    """The `A` sentences that are still being searched."""

    rows: tf.Tensor  # (A,) their places in the batch
    unused_beams: tf.Tensor  # (A, K) minus infinity beyond a sentence's own beam size
    limits: Limits  # each (A, 1)
    margins: tf.Tensor  # (A, 1)
    memory: Nest


class Beams(NamedTuple):
    ids: tf.Tensor  # (A, K, position + 1), from the start id on
    log_probs: tf.Tensor  # (A, K)
    live: Live
    model_state: Nest  # a row for each live beam
    processor_states: Nest  # these two have A * K rows
    chooser_state: Nest


def search(
    model: Decodable,
    source: tf.Tensor,
    limits: Limits,
    *,
    num_results: tf.Tensor | int = 1,
    scored: Scored | None = None,
    processors: Sequence[LogitsProcessor] = (),
    chooser: Chooser | None = None,
    rows: tf.Tensor | None = None,
    margin: tf.Tensor | float = MARGIN,
) -> Results:
    """Search every sentence of the batch, or only those of `rows`.

    Each step keeps `K` extensions of a sentence's hypotheses: the likeliest, unless `chooser` picks
    others. Those that end become results. A sentence leaves the batch when no hypothesis could
    still outscore its results, so nothing that it returns depends on the other sentences.
    `margin` applies only where one result is wanted.
    """
    if limit := model.max_positions:
        limits = limits._replace(caps=tf.minimum(limits.caps, limit))
    if limits.horizons is None:
        limits = limits._replace(horizons=limits.caps)
    if rows is None:
        rows = tf.range(tf.shape(source)[0])
    scored, chooser = scored or every_id(model), chooser or Likeliest()
    margin = tf.where(tf.equal(num_results, 1), margin, math.inf)
    return Search(model, limits, scored, processors, chooser, rows).run(source, num_results, margin)


def every_id(model: Decodable) -> Scored | None:
    """The whole vocabulary, where a model tells it before the first step."""
    weights = model.output_weights()
    return Scored(tf.range(tf.shape(weights[0])[1]), weights) if weights else None


def default_length_cap(model: Decodable, source_ids: tf.Tensor) -> tf.Tensor:
    return 2 * tf.math.count_nonzero(source_ids != model.pad_id, axis=1, dtype=tf.int32) + 10


class Search:
    cache_length: int | None = None  # the KV cache grows
    log_softmax, if_any = staticmethod(tf.nn.log_softmax), staticmethod(tf.cond)

    def __init__(
        self,
        model: Decodable,
        limits: Limits,
        scored: Scored | None,
        processors: Sequence[LogitsProcessor],
        chooser: Chooser,
        rows: tf.Tensor,
    ) -> None:
        self.model, self.limits, self.scored, self.rows = model, limits, scored, rows
        self.processors, self.chooser = processors, chooser
        self.widest = tf.reduce_max(tf.gather(limits.beam_sizes, rows))
        self.special = None if scored is None else _special_ids(model, scored.ids)

    def run(self, source: tf.Tensor, num_results: tf.Tensor | int, margin: tf.Tensor) -> Results:
        sentences, beams = self.start(source, margin)
        places = [tf.shape(source)[0], num_results]
        results = Results(
            tf.fill([*places, tf.reduce_max(self.limits.caps)], self.model.pad_id),
            tf.fill(places, -math.inf),
        )
        any_ids, any_scores = tf.TensorShape([None] * 3), tf.TensorShape([None] * 2)
        any_live = Live(tf.TensorShape([None]), any_scores)
        shapes = (
            tf.TensorShape([]),
            tf.nest.map_structure(loop_shape, sentences),
            Beams(any_ids, any_scores, any_live, *tf.nest.map_structure(loop_shape, beams[3:])),
            Results(any_ids, any_scores),
        )
        return tf.while_loop(
            lambda position, sentences, beams, results: tf.size(sentences.rows) > 0,
            self.step,
            (0, sentences, beams, results),
            shape_invariants=shapes,
            parallel_iterations=1,
        )[-1]

    def start(self, source: tf.Tensor, margin: tf.Tensor) -> tuple[Sentences, Beams]:
        rows, limits = self.rows, gather(self.limits, self.rows[:, None])
        wider = tf.cast(limits.beam_sizes, tf.float32) / SearchOptions.beam_size
        stronger = limits.length_penalties / SearchOptions.length_penalty
        memory, cache = self.model.prefill(tf.gather(source, rows), self.cache_length)
        sentences = Sentences(
            rows=rows,
            unused_beams=minus_infinity(tf.range(self.widest) >= limits.beam_sizes),
            limits=limits,
            margins=margin * tf.maximum(wider, 1) * tf.maximum(stronger, 1),
            memory=memory,
        )
        # All beams start equal, so the first step needs only one.
        each = tf.range(tf.size(rows))
        return sentences, Beams(
            ids=tf.fill([tf.size(rows), 1, 1], self.model.start_id),
            log_probs=tf.zeros([tf.size(rows), 1]),
            live=Live(each, each[:, None]),
            model_state=cache,
            processor_states=[processor.initial_state(rows) for processor in self.processors],
            chooser_state=self.chooser.initial_state(rows),
        )

    def step(
        self, position: tf.Tensor, sentences: Sentences, beams: Beams, results: Results
    ) -> tuple[tf.Tensor, Sentences, Beams, Results]:
        following, beams = self.score(position, sentences, beams)  # (N, V)
        vocabulary = tf.range(tf.shape(following)[1]) if self.scored is None else self.scored.ids
        room = sentences.limits.caps - position
        step = Hypotheses(sentences.rows, beams.ids, beams.log_probs, room, vocabulary)
        following = self.constrain(position, step, beams, following)
        length = position + 1
        beams, parents, token_ids = self.choose(step, sentences, beams, following)
        ended = (token_ids == self.model.end_id) | (room <= 1)
        log_probs, results = self.retire(length, sentences, beams, ended, results)
        return length, *self.go_on(sentences, beams._replace(log_probs=log_probs), parents), results

    def score(
        self, position: tf.Tensor, sentences: Sentences, beams: Beams
    ) -> tuple[tf.Tensor, Beams]:
        """The log-probability of every id after every live hypothesis."""
        weights = self.scored.output_weights if self.scored else ()
        last = tf.gather(tf.reshape(beams.ids[:, :, -1], [-1, 1]), beams.live.beams)
        logits, state = self.model.step(
            last, position, sentences.memory, beams.model_state, weights, beams.live
        )
        return self.log_softmax(tf.cast(logits, tf.float32)), beams._replace(model_state=state)

    def constrain(
        self, position: tf.Tensor, step: Hypotheses, beams: Beams, following: tf.Tensor
    ) -> tf.Tensor:
        special = self.special
        if special is None:
            special = _special_ids(self.model, step.vocabulary)
        ruled_out = [
            processor.rule_out(step, state)
            for processor, state in zip(self.processors, beams.processor_states, strict=True)
        ]
        # Mostly they rule out the same for every hypothesis, which is then a single row.
        total = sum(ruled_out, tf.gather(special, tf.minimum(position, 1)))
        size = tf.size(step.vocabulary)

        def for_each_hypothesis() -> tf.Tensor:
            every_beam = total + tf.zeros_like(step.log_probs)[..., None]
            return tf.gather(tf.reshape(every_beam, [-1, size]), beams.live.beams)

        shared = tf.size(total) == size
        return following + tf.cond(shared, lambda: tf.reshape(total, [1, -1]), for_each_hypothesis)

    def choose(
        self, step: Hypotheses, sentences: Sentences, beams: Beams, following: tf.Tensor
    ) -> tuple[Beams, tf.Tensor, tf.Tensor]:
        """The extended hypotheses, with their parents and last ids, each `(A, K)`."""
        choice, chooser_state = self.chooser.choose(
            step, beams.chooser_state, Following(following, beams.live.rows), self.widest
        )
        token_ids = tf.gather(step.vocabulary, choice.indices)
        earlier = tf.gather(tf.reshape(beams.ids, [tf.size(beams.log_probs), -1]), choice.parents)
        parents, last = tf.reshape(choice.parents, [-1]), tf.reshape(token_ids, [-1])
        log_probs = choice.log_probs + sentences.unused_beams[:, : tf.shape(token_ids)[1]]
        behind = log_probs < tf.reduce_max(log_probs, 1, keepdims=True) - sentences.margins
        # The model's state is large, so `retire` copies it, and only once.
        beams = beams._replace(
            ids=self.extended(earlier, token_ids),
            log_probs=log_probs + minus_infinity(behind),
            processor_states=[
                processor.advance(gather(state, parents), last)
                for processor, state in zip(self.processors, beams.processor_states, strict=True)
            ],
            chooser_state=chooser_state,
        )
        return beams, choice.parents, token_ids

    def extended(self, ids: tf.Tensor, token_ids: tf.Tensor) -> tf.Tensor:
        return tf.concat([ids, token_ids[..., None]], 2)

    def retire(
        self,
        length: tf.Tensor,
        sentences: Sentences,
        beams: Beams,
        ended: tf.Tensor,
        results: Results,
    ) -> tuple[tf.Tensor, Results]:
        """Hypotheses that ended become results. Gives the log-probabilities of those with hope."""
        results, log_probs = self.if_any(
            tf.reduce_any(ended),
            functools.partial(self.record, length, sentences, beams, ended, results),
            lambda: (results, beams.log_probs),
        )
        # Log-probabilities only fall, so no hypothesis scores better than it would at its longest.
        limits = sentences.limits
        longest = tf.minimum(limits.caps, tf.maximum(limits.horizons, 2 * length))
        best_possible = log_probs / length_penalty(longest, limits.length_penalties)
        hopeful = best_possible > tf.gather(results.scores[:, -1:], sentences.rows)
        return log_probs + minus_infinity(~hopeful), results

    def go_on(
        self, sentences: Sentences, beams: Beams, parents: tf.Tensor
    ) -> tuple[Sentences, Beams]:
        """Sentences that are settled leave, and each hypothesis takes its parent's state."""
        going = tf.reduce_any(beams.log_probs > -math.inf, 1)
        by_sentence = sentences, beams.ids, beams.log_probs, parents
        by_hypothesis = beams.processor_states, beams.chooser_state

        def without_settled() -> tuple[Any, Any]:
            hypotheses = tf.reshape(tf.range(tf.size(parents)), tf.shape(parents))
            kept = tf.where(going)[:, 0]
            kept_hypotheses = tf.reshape(tf.gather(hypotheses, kept), [-1])
            return gather(by_sentence, kept), gather(by_hypothesis, kept_hypotheses)

        (remaining, ids, log_probs, sources), states = tf.cond(
            tf.reduce_all(going), lambda: (by_sentence, by_hypothesis), without_settled
        )
        skips = self.model.skips_empty_beams
        live = _live(log_probs > -math.inf if skips else tf.ones_like(log_probs, tf.bool))
        sources = tf.gather(tf.reshape(sources, [-1]), live.beams)
        sources = tf.gather(tf.reshape(beams.live.rows, [-1]), sources)
        model_state = gather(beams.model_state, sources)
        return remaining, Beams(ids, log_probs, live, model_state, *states)

    def record(
        self,
        length: tf.Tensor,
        sentences: Sentences,
        beams: Beams,
        ended: tf.Tensor,
        results: Results,
    ) -> tuple[Results, tf.Tensor]:
        """The best of each sentence's results and ended hypotheses; and the beams without those."""
        old = gather(results, sentences.rows)
        penalties = length_penalty(length, sentences.limits.length_penalties)
        new_scores = beams.log_probs / penalties + minus_infinity(~ended)
        padding = [[0, 0], [0, 0], [0, tf.shape(old.ids)[2] + 1 - tf.shape(beams.ids)[2]]]
        new_ids = tf.pad(beams.ids[:, :, 1:], padding, constant_values=self.model.pad_id)
        scores = tf.concat([old.scores, new_scores], 1)
        scores, best = tf.math.top_k(scores, tf.shape(old.scores)[1])
        ids = tf.gather(tf.concat([old.ids, new_ids], 1), best, batch_dims=1)
        results = self.stored(results, sentences.rows, Results(ids, scores))
        return results, beams.log_probs + minus_infinity(ended)

    def stored(self, results: Results, rows: tf.Tensor, new: Results) -> Results:
        update = tf.tensor_scatter_nd_update
        return tf.nest.map_structure(lambda x, y: update(x, rows[:, None], y), results, new)


def _live(filled: tf.Tensor) -> Live:
    flat = tf.reshape(filled, [-1])
    rows = tf.maximum(tf.cumsum(tf.cast(flat, tf.int32)) - 1, 0)
    beams = tf.cast(tf.reshape(tf.where(flat), [-1]), tf.int32)
    return Live(beams, tf.reshape(rows, tf.shape(filled)))


def length_penalty(length: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    """The length penalty of Wu et al. (2016), which the paper uses."""
    return ((5 + tf.cast(length, tf.float32)) / 6) ** alpha


def _special_ids(model: Decodable, vocabulary: tf.Tensor) -> tf.Tensor:
    """`(2, 1, 1, V)`: rules out padding and the start id and, in the first step, the end id too."""
    special = (vocabulary == model.pad_id) | (vocabulary == model.start_id)
    end = vocabulary == model.end_id
    return minus_infinity(tf.stack([special | end, special & ~end]))[:, None, None]


class NoSpecialIds:
    """The same rule as a logits processor, for a translator that samples."""

    def __init__(self, model: Decodable, vocabulary: tf.Tensor) -> None:
        self._ruled_out = _special_ids(model, vocabulary)

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return ()

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        return tf.gather(self._ruled_out, tf.minimum(tf.shape(step.ids)[2] - 1, 1))

    def advance(self, state: Nest, token_ids: tf.Tensor) -> Nest:
        return ()


def loop_shape(tensor: tf.Tensor) -> tf.TensorShape:
    """The batch shrinks, and an axis that starts empty, as a cache's does, grows."""
    return tf.TensorShape([None, *(size or None for size in tensor.shape[1:])])
