"""Beam search that must write given phrases (Post and Vilar 2018; Hu et al. 2019).

A hypothesis that has paid for a phrase looks worse than one that has yet to. So hypotheses are
put in banks, by the number of ids that they still owe, and the banks share the beam.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.generation.candidates import Likeliest, best_candidates
from keras_transformer.generation.phrases import WORD_CHARACTER, Phrases, of_earlier
from keras_transformer.generation.processors import Hypotheses, LogitsProcessor
from keras_transformer.generation.search import MARGIN, Limits, Results, Scored, search
from keras_transformer.generation.steps import (
    Choice,
    Following,
    gather,
    minus_infinity,
    seldom,
)
from keras_transformer.models.decodable import Decodable

EXTRA_BEAMS = 4  # for the banks
_LIKELY, _FORCED = 4, 4  # a hypothesis's continuations: the model's best, and those of phrases
_COST_OF_AN_ID = 3.0  # in nats; where banks outnumber beams, this guess decides between them
_SPARE_IDS = 4  # before the cap: three bytes to finish a character, and the end id
_CONTEXT_BYTES = 8  # a character before a phrase and one after tell whether it is a whole word

# From whether it may, and the search, to the results.
Replace = Callable[[tf.Tensor, Callable[[], Results]], Results]


def search_with_phrases(
    model: Decodable,
    source: tf.Tensor,
    limits: Limits,
    phrases: Phrases,
    *,
    num_results: tf.Tensor | int = 1,
    scored: Scored | None = None,
    processors: Sequence[LogitsProcessor] = (),
    accepts: Callable[[tf.Tensor], tf.Tensor] | None = None,
    in_place_of_search: Replace = lambda wanted, search: search(),
) -> tuple[Results, tf.Tensor]:
    """The results, and `(B, N)`: whether each has all of its phrases.

    Most free translations already do, so only the other sentences are searched again, with banks.
    `accepts` may judge the free ones' `(B, N)` texts in our place. A sentence keeps its free
    translation where no other has the phrases, as when they are longer than its cap.
    `in_place_of_search` may make the free ones in another way, as by sampling.
    """

    def texts_of(results: Results) -> tf.Tensor:
        ids = tf.reshape(results.ids, [-1, tf.shape(results.ids)[2]])
        return tf.reshape(phrases.tokenizer.detokenize(ids), tf.shape(results.scores))

    def attempt(
        again: tf.Tensor, rows: tf.Tensor, earlier: Results, complete: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Results, tf.Tensor]:
        searched = functools.partial(
            search,
            model,
            source,
            limits._replace(beam_sizes=limits.beam_sizes + tf.where(again, EXTRA_BEAMS, 0)),
            num_results=num_results,
            scored=scored,
            processors=processors,
            chooser=Banks(phrases, model.end_id, active=again),
            rows=rows,
            margin=tf.where(again, math.inf, MARGIN),  # paying for a phrase puts a beam far behind
        )
        found = in_place_of_search(~again, searched)

        def after_the_first() -> tuple[tf.Tensor, Results, tf.Tensor]:
            fine = (accepts or phrases.are_in)(texts_of(found)) | tf.math.is_inf(found.scores)
            lacking = ~tf.reduce_all(fine, axis=1) & (phrases.lengths > 0)
            return tf.cast(tf.where(lacking)[:, 0], tf.int32), found, fine

        def after_the_second() -> tuple[tf.Tensor, Results, tf.Tensor]:
            better = tf.math.is_finite(found.scores[:, :1])
            merged = Results(
                tf.where(better[..., None], found.ids, earlier.ids),
                tf.where(better, found.scores, earlier.scores),
            )
            return rows[:0], merged, tf.where(better, phrases.are_in(texts_of(found)), complete)

        return tf.constant(True), *seldom(
            phrases.present,
            lambda: tf.cond(again, after_the_second, after_the_first),
            lambda: (rows[:0], found, tf.ones_like(found.scores, tf.bool)),
        )

    # A loop of at most two rounds, so that the graph holds the model's step only once.
    nothing = Results(tf.zeros([0, 0, 0], tf.int32), tf.zeros([0, 0]))
    shapes = [tf.TensorShape([None] * rank) for rank in range(4)]
    return tf.while_loop(
        lambda again, rows, results, complete: tf.size(rows) > 0,
        attempt,
        (tf.constant(False), tf.range(tf.shape(source)[0]), nothing, tf.zeros([0, 0], tf.bool)),
        shape_invariants=(shapes[0], shapes[1], Results(shapes[3], shapes[2]), shapes[2]),
        parallel_iterations=1,
    )[2:]


class _Progress(NamedTuple):
    """How far hypotheses have come. Each has a row, or a place among `(A, K, C)` candidates."""

    tail: tf.Tensor  # the text's last bytes
    counts: tf.Tensor  # (..., P) occurrences so far
    matched: tf.Tensor  # (..., P, 2) how many ids of each spelling the hypothesis ends with


class _Required(NamedTuple):
    """The phrases of the `A` sentences, with axes of size 1 for beams and candidates."""

    times: tf.Tensor  # (A, 1, 1, P); 0 for a phrase that cannot be spelled
    exact: tf.Tensor  # (A, 1, 1, P)
    after: tf.Tensor  # (A, 1, 1, P)
    sizes: tf.Tensor  # (A, 1, 1, P, 2)
    needs_boundary: tf.Tensor  # (A, 1, 1, P, 2)
    ids: tf.Tensor  # (A, 1, 1, P, 2, L)

    def wanted(self, progress: _Progress) -> tf.Tensor:
        """`(A, K, C, P, 2)`: the spellings of the phrases that are missing, and may come next."""
        missing = (progress.counts < self.times) & self.in_turn(progress)
        return missing[..., None] & (self.sizes > 0)

    def in_turn(self, progress: _Progress) -> tf.Tensor:
        """`(A, K, C, P)`: whether the phrase that each must follow, if any, is there."""
        return of_earlier(tf.maximum(self.times - progress.counts, 0), self.after) == 0

    def broken(self, progress: _Progress) -> tf.Tensor:
        """`(A, K, C)`: whether a phrase came too often, or too early."""
        too_many = self.exact & (progress.counts > self.times)
        too_early = (progress.counts > 0) & ~self.in_turn(progress)
        return tf.reduce_any((self.times > 0) & (too_many | too_early), axis=-1)

    def head_starts(self, progress: _Progress) -> tf.Tensor:
        """`(A, K, C, P, 2)`: the ids that each begun spelling saves, against a phrase's longer."""
        saved = tf.reduce_max(self.sizes, -1, keepdims=True) - self.sizes + progress.matched
        return tf.where(self.wanted(progress) & (progress.matched > 0), saved, 0)

    def owed(self, progress: _Progress) -> tf.Tensor:
        """`(A, K, C)`: how many more ids are enough to write every missing phrase."""
        missing = tf.maximum(self.times - progress.counts, 0) * tf.reduce_max(self.sizes, -1)
        return tf.reduce_sum(missing, -1) - tf.reduce_max(self.head_starts(progress), [-2, -1])

    def next_ids(self, progress: _Progress) -> tf.Tensor:
        """`(A, K, C, P, 2)`: the id that continues each spelling."""
        here = tf.range(tf.shape(self.ids)[-1]) == progress.matched[..., None]
        return tf.reduce_sum(tf.where(here, self.ids, 0), -1)


class Banks:
    """A chooser that ends no hypothesis before it has its phrases, where it is `active`."""

    def __init__(self, phrases: Phrases, end_id: int, active: tf.Tensor) -> None:
        self._phrases, self._end_id, self._active = phrases, end_id, active

    def initial_state(self, rows: tf.Tensor) -> _Progress:
        matched = tf.zeros_like(tf.gather(self._phrases.sizes, rows))
        return _Progress(tf.fill(tf.shape(rows), ""), matched[..., 0], matched)

    def choose(
        self, step: Hypotheses, state: _Progress, following: Following, count: tf.Tensor
    ) -> tuple[Choice, _Progress]:
        def plain() -> tuple[Choice, _Progress]:
            choice, _ = Likeliest().choose(step, (), following, count)
            return choice, gather(state, tf.reshape(choice.parents, [-1]))

        return seldom(self._active, lambda: self._choose(step, state, following, count), plain)

    def _choose(
        self, step: Hypotheses, state: _Progress, following: Following, count: tf.Tensor
    ) -> tuple[Choice, _Progress]:
        required = self._required(step.rows)
        sentences, beams = tf.unstack(tf.shape(step.log_probs), 2)
        before = gather(state, tf.reshape(tf.range(sentences * beams), [sentences, beams, 1]))
        in_a_word = tf.strings.regex_full_match(before.tail, rf"\C*{WORD_CHARACTER}")
        may_begin = ~(required.needs_boundary & in_a_word[..., None, None])

        indices, log_probs, stuck = self._candidates(
            step, required, before, may_begin, following.for_each_beam()
        )
        token_ids = tf.gather(step.vocabulary, indices)  # (A, K, C)
        after = self._advance(step, required, before, may_begin, token_ids)
        owed, owed_before = required.owed(after), required.owed(before)

        # Where the model would stop, or the cap is near, a hypothesis in debt can only pay.
        room, ends = step.room[..., None], token_ids == self._end_id
        hurried = ends[..., :1] | (owed + _SPARE_IDS >= room)
        allowed = (owed == 0) | (~ends & (room > 1) & ((owed < owed_before) | ~hurried | stuck))
        log_probs += minus_infinity(~allowed | required.broken(after))

        log_probs, owed = (tf.reshape(x, [sentences, -1]) for x in (log_probs, owed))
        chosen = _share_out(log_probs, owed, count)
        chosen += tf.range(sentences)[:, None] * tf.shape(log_probs)[1]  # among all A * K * C

        def pick(x: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
            flat = tf.reshape(x, tf.concat([[tf.size(log_probs)], tf.shape(x)[3:]], 0))
            return tf.gather(flat, places)

        log_probs = tf.reshape(log_probs, tf.shape(indices))
        choice = Choice(
            pick(log_probs, chosen), chosen // tf.shape(indices)[2], pick(indices, chosen)
        )
        kept = [pick(x, tf.reshape(chosen, [-1])) for x in after]
        kept = [
            tf.ensure_shape(x, [None, *like.shape[1:]]) for x, like in zip(kept, state, strict=True)
        ]
        return Choice(*(tf.ensure_shape(x, [None, None]) for x in choice)), _Progress(*kept)

    def _required(self, rows: tf.Tensor) -> _Required:
        phrases = self._phrases
        times = tf.where(tf.reduce_max(phrases.sizes, 2) > 0, phrases.times(), 0)
        fields = (
            times,
            phrases.exact,
            phrases.after,
            phrases.sizes,
            phrases.needs_boundary,
            phrases.ids,
        )
        return gather(_Required(*fields), rows[:, None, None])

    def _candidates(
        self,
        step: Hypotheses,
        required: _Required,
        before: _Progress,
        may_begin: tf.Tensor,
        following: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each hypothesis's likeliest ids, those that help a phrase along, and the end id.

        Returns their indices in `V` and their hypotheses' log-probabilities, each `(A, K, C)`; and
        `(A, K, 1)`, whether a processor keeps the hypothesis from every phrase for now.
        """
        sentences, beams, size = tf.unstack(tf.shape(following), 3)

        def by_hypothesis(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(x, [sentences, beams, -1])

        def indices_of(ids: tf.Tensor) -> tf.Tensor:
            places = tf.searchsorted(step.vocabulary, tf.reshape(ids, [-1]))
            return by_hypothesis(tf.minimum(places, size - 1))

        each_alone = Following(
            tf.reshape(following, [-1, size]), tf.range(sentences * beams)[:, None]
        )
        likely = best_candidates(tf.zeros([sentences * beams, 1]), each_alone, _LIKELY).indices

        forced = indices_of(required.next_ids(before))  # (A, K, 2P)
        useful = by_hypothesis(required.wanted(before) & (may_begin | (before.matched > 0)))
        merit = tf.gather(following, forced, batch_dims=2) + minus_infinity(~useful)
        merit += 1e4 * tf.cast(by_hypothesis(required.head_starts(before)), tf.float32)
        order = tf.argsort(merit, direction="DESCENDING", stable=True)
        forced, merit = (tf.gather(x, order, batch_dims=2) for x in (forced, merit))
        merit += minus_infinity(_repeats(forced))
        merit, order = tf.math.top_k(merit, tf.minimum(_FORCED, tf.shape(merit)[2]))
        end = indices_of(tf.fill([sentences, beams], self._end_id))
        forced = tf.where(merit > -math.inf, tf.gather(forced, order, batch_dims=2), end)

        indices = tf.concat([by_hypothesis(likely), forced, end], axis=2)
        log_probs = step.log_probs[..., None] + tf.gather(following, indices, batch_dims=2)
        return indices, log_probs + minus_infinity(_repeats(indices)), merit[..., :1] == -math.inf

    def _advance(
        self,
        step: Hypotheses,
        required: _Required,
        before: _Progress,
        may_begin: tf.Tensor,
        token_ids: tf.Tensor,
    ) -> _Progress:
        """Phrases are counted in the text, so the model may spell them with any pieces."""
        phrases, texts = self._phrases, before.tail + self._phrases.pieces(token_ids)
        both = tf.concat([before.tail, texts], axis=2)
        # An unfinished character may turn out to be a letter, so it is read as one.
        both = tf.strings.unicode_transcode(both, "UTF-8", "UTF-8", replacement_char=ord("a"))
        counts, _ = phrases.find(tf.reshape(both, [tf.shape(both)[0], -1]), step.rows)
        counts = tf.reshape(counts, [*tf.unstack(tf.shape(both), 3), tf.shape(counts)[2]])
        counts = before.counts + counts[:, :, 1:] - counts[:, :, :1]

        token_ids = token_ids[..., None, None]
        begins = tf.cast(may_begin & (token_ids == required.ids[..., 0]), tf.int32)
        goes_on = (before.matched > 0) & (token_ids == required.next_ids(before))
        matched = tf.where(goes_on, before.matched + 1, begins)
        matched = tf.where(matched < required.sizes, matched, 0)

        kept = tf.reduce_max(tf.strings.length(phrases.texts)) + _CONTEXT_BYTES
        sizes = tf.strings.length(texts)
        return _Progress(
            tf.strings.substr(texts, tf.maximum(sizes - kept, 0), sizes), counts, matched
        )


def _repeats(values: tf.Tensor) -> tf.Tensor:
    """Whether each value has already occurred along the last axis."""
    place = tf.range(tf.shape(values)[-1])
    return tf.reduce_any((values[..., None] == values[..., None, :]) & (place < place[:, None]), -1)


def _share_out(log_probs: tf.Tensor, owed: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The places of `count` candidates: every bank's best, then every bank's second, and so on."""
    ahead = (owed[:, None] == owed[..., None]) & (log_probs[:, None] > log_probs[..., None])
    rank = tf.math.count_nonzero(ahead, axis=2, dtype=tf.float64)
    promise = tf.cast(log_probs - _COST_OF_AN_ID * tf.cast(owed, tf.float32), tf.float64)
    return tf.math.top_k(promise - 1e6 * rank, tf.minimum(count, tf.shape(owed)[1])).indices
