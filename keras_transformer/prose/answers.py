"""What a model is asked, what it answers, and how the answers for sentences make one for a text."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import tensorflow as tf

from keras_transformer.prose.required import Required
from keras_transformer.prose.sentences import NEEDS_NO_SPACE, split_sentences
from keras_transformer.support.vectors import (
    count_by,
    following,
    join_by,
    matches,
    occurrence,
    places,
)
from keras_transformer.tokenizers.vocabularies import normalize


class Sentences(NamedTuple):
    source: tf.Tensor
    prefix: tf.Tensor  # what the translation must start with
    required: Required | None
    row: tf.Tensor  # the text that each belongs to


class Found(NamedTuple):
    """Each row's `R` best answers, best first. A place that has none scores minus infinity."""

    translation: tf.Tensor
    score: tf.Tensor
    truncated: tf.Tensor


Translate = Callable[[Sentences], Found]


class Handling(Protocol):
    """A way to make a function of sentences into a function of texts."""

    def __call__(self, texts: tf.Tensor, prefixes: tf.Tensor, translate: Translate) -> Found: ...


def as_they_are(texts: tf.Tensor, prefixes: tf.Tensor, translate: Translate) -> Found:
    """Each text reaches the model whole, and a blank one gets a blank answer."""
    rows = places(_has_text(texts) | (prefixes != ""))
    found = translate(Sentences(tf.gather(texts, rows), tf.gather(prefixes, rows), None, rows))
    translations, scores, truncated = combine(found, rows, tf.size(texts))
    return Found(join_by(translations, rows, tf.size(texts)), scores, truncated)


def by_sentences(texts: tf.Tensor, prefixes: tf.Tensor, translate: Translate) -> Found:
    """As `as_they_are`, but a text of several sentences, with no prefix, is answered by parts.

    Each sentence reaches the model untouched, and what lay between them comes back as typed.
    """
    count = tf.size(texts)
    parts, is_sentence, rows = split_sentences(texts)
    is_split = (count_by(is_sentence, rows, count) > 1) & (prefixes == "")
    whole, kept = (
        places(~is_split & (_has_text(texts) | (prefixes != ""))),
        places(tf.gather(is_split, rows)),
    )
    parts = tf.concat([tf.gather(texts, whole), tf.gather(parts, kept)], 0)
    rows = tf.concat([whole, tf.gather(rows, kept)], 0)
    asked = places(tf.concat([whole >= 0, tf.gather(is_sentence, kept)], 0))
    owners = tf.gather(rows, asked)
    found = translate(Sentences(tf.gather(parts, asked), tf.gather(prefixes, owners), None, owners))
    answers, scores, truncated = combine(found, owners, count)
    # Where the source's script needs no space between two sentences, the answer's may.
    touches = (following(asked, -1) == asked + 1) & (following(owners, -1) == owners)
    answers += tf.where(touches[:, None] & ~matches(answers, NEEDS_NO_SPACE), " ", "")
    parts = tf.tile(parts[:, None], [1, tf.shape(answers)[1]])
    parts = tf.tensor_scatter_nd_update(parts, asked[:, None], answers)
    return Found(join_by(parts, rows, count), scores, truncated)


def _has_text(texts: tf.Tensor) -> tf.Tensor:
    return ~matches(normalize(texts), r"[\p{Z}\x{feff}]*")


def combine(found: Found, rows: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The best answers for `count` texts, given those for their `N` sentences.

    The best has every sentence's best. The others each change one sentence, as cheaply as possible.

    Returns:
        Each sentence's part in each answer, `(N, R)`; and each answer's score, which is the sum of
        its parts', and whether it is truncated, `(count, R)`.
    """
    texts, shape = found.translation, tf.shape(found.score)
    rank = tf.range(shape[1])
    # Different pieces can spell the same text.
    repeated = tf.reduce_any((texts[:, :, None] == texts[:, None]) & (rank < rank[:, None]), axis=2)
    changes = tf.cast(tf.where((rank > 0) & ~repeated & (found.score > -math.inf)), tf.int32)
    gains = tf.gather_nd(found.score - found.score[:, :1], changes)
    changes = tf.gather(changes, tf.math.top_k(gains, tf.size(gains)).indices)
    sentences, choices = tf.unstack(changes, 2, axis=1)
    columns = 1 + occurrence(tf.gather(rows, sentences))
    cells, wanted = tf.stack([sentences, columns], axis=1), places(columns < shape[1])
    chosen = tf.scatter_nd(tf.gather(cells, wanted), tf.gather(choices, wanted), shape)

    texts, scores, truncated = (tf.gather(values, chosen, batch_dims=1) for values in found)
    exists = (rank == 0) | (count_by(chosen > 0, rows, count) > 0)
    scores = tf.where(exists, tf.math.unsorted_segment_sum(scores, rows, count), -math.inf)
    return texts, scores, count_by(truncated, rows, count) > 0
