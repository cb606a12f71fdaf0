"""The beam search for one sentence, in shapes that never change, as a converter needs them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.generation.candidates import Likeliest
from keras_transformer.generation.options import SearchOptions
from keras_transformer.generation.processors import LogitsProcessor
from keras_transformer.generation.search import (
    MARGIN,
    Beams,
    Limits,
    Results,
    Scored,
    Search,
    Sentences,
)
from keras_transformer.generation.steps import gather, minus_infinity
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.protocol import Live

_EMPTY = -1e30  # LiteRT's arithmetic may turn minus infinity into the lowest float


class FixedSearch(Search):
    """The same steps. Empty beams keep their rows, and ids move through a row of `size` places."""

    cache_length: int

    def __init__(
        self,
        model: Decodable,
        limits: Limits,
        scored: Scored,
        processors: Sequence[LogitsProcessor],
        size: int,
    ) -> None:
        super().__init__(model, limits, scored, processors, Likeliest(), tf.constant([0]))
        self.widest, self.cache_length = SearchOptions.beam_size, size

    def best(self, source: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The best ids `(size,)`, their score, and whether `size` steps have settled that.

        Pads, and the start id, may stand before the ids.
        """
        size, pad_id, each = self.cache_length, self.model.pad_id, tf.range(self.widest)
        sentences, first = self.start(source, tf.constant(MARGIN))
        beams = Beams(
            tf.constant([[[pad_id] * size + [self.model.start_id]] * self.widest]),
            minus_infinity(each > 0)[None],
            Live(each, each[None]),
            *gather(first[3:], 0 * each),
        )

        def is_going(ids: tf.Tensor, log_probs: tf.Tensor, *_: Any) -> tf.Tensor:
            return tf.reduce_max(log_probs) > _EMPTY

        def step(position: tf.Tensor, own: Any, results: Results) -> Any:
            before = position, own, results
            now = beams._replace(ids=own[0], log_probs=own[1], model_state=own[2])
            position, _, now, results = self.step(position, sentences, now, results)
            after = position, (now.ids, now.log_probs, now.model_state), results
            return tf.nest.map_structure(lambda x, y: tf.ensure_shape(x, y.shape), after, before)

        nothing = Results(tf.fill([1, 1, size], pad_id), tf.fill([1, 1], -math.inf))
        _, last, results = tf.while_loop(
            lambda position, own, _: (position < size) & is_going(*own),
            step,
            (tf.constant(0), (beams.ids, beams.log_probs, beams.model_state), nothing),
        )
        return results.ids[0, 0], results.scores[0, 0], ~is_going(*last)

    @staticmethod
    def log_softmax(logits: tf.Tensor) -> tf.Tensor:
        """LiteRT has a fast softmax, and a slow `log_softmax` that it would put in for `log`'s."""
        most, share = (tf.reduce_max(x, 1, True) for x in (logits, tf.nn.softmax(logits)))
        return logits + (tf.math.log(share) - most)

    @staticmethod
    def if_any(_: tf.Tensor, record: Callable[[], Any], skip: Callable[[], Any]) -> Any:
        return record()  # a branch costs LiteRT more than recording nothing does

    def extended(self, ids: tf.Tensor, token_ids: tf.Tensor) -> tf.Tensor:
        return super().extended(ids[:, :, 1:], token_ids)

    def go_on(
        self, sentences: Sentences, beams: Beams, parents: tf.Tensor
    ) -> tuple[Sentences, Beams]:
        return sentences, beams._replace(model_state=gather(beams.model_state, parents[0]))

    def stored(self, results: Results, rows: tf.Tensor, new: Results) -> Results:
        return new
