"""Pairing the sentences of a text with those of its translation, to score or align them."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.lexer import PYTHON_SPACES
from keras_transformer.prose.sentences import split_sentences
from keras_transformer.support.vectors import (
    count_by,
    group_total,
    join_by,
    matches,
    previous,
    running_count,
    total_before,
)


class Pairs(NamedTuple):
    """Every text has at least one. Joined in order, they give back both texts."""

    source: tf.Tensor
    target: tf.Tensor
    row: tf.Tensor


def whole_pairs(sources: tf.Tensor, targets: tf.Tensor) -> Pairs:
    return Pairs(sources, targets, tf.range(tf.size(sources)))


def sentence_pairs(sources: tf.Tensor, targets: tf.Tensor, whole_words: bool = False) -> Pairs:
    """A pair for each source sentence. If the counts differ, a target sentence goes with the source
    sentence that lies at the same share of its text, and some may get none.

    With `whole_words`, no text is cut between two characters that are not spaces.
    """
    count = tf.size(sources)
    sources, source_rows = _sentences(sources, whole_words)
    targets, target_rows = _sentences(targets, whole_words)
    source_counts = count_by(source_rows >= 0, source_rows, count)
    target_counts = count_by(target_rows >= 0, target_rows, count)

    surplus = tf.cumsum(source_counts - target_counts, exclusive=True)
    by_number = tf.range(tf.size(targets)) + tf.gather(surplus, target_rows)
    ends, middles = _shares(sources, source_rows, 1.0), _shares(targets, target_rows, 0.5)
    by_share = tf.searchsorted(ends, middles)
    partners = tf.where(tf.gather(source_counts == target_counts, target_rows), by_number, by_share)
    return Pairs(sources, join_by(targets, partners, tf.size(sources)), source_rows)


def without_empty_targets(pairs: Pairs) -> Pairs:
    """A source sentence that got no target joins its neighbour."""
    filled = pairs.target != ""
    later = total_before(tf.cast(filled, tf.int32), pairs.row) > 0
    starts = (filled & later) | (pairs.row != previous(pairs.row, -1))
    groups = running_count(starts) - 1
    rows = tf.math.segment_max(pairs.row, groups)
    source, target = (join_by(side, groups, tf.size(rows)) for side in pairs[:2])
    return Pairs(source, target, rows)


def _sentences(texts: tf.Tensor, whole_words: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Each sentence with the layout after it, and its row. The first has the layout before, too."""
    parts, is_sentence, rows = split_sentences(texts)
    starts = is_sentence & (total_before(tf.cast(is_sentence, tf.int32), rows) > 0)
    if whole_words:
        starts &= matches(previous(parts, ""), f".*[{PYTHON_SPACES}]")
    groups = running_count(starts | (rows != previous(rows, -1))) - 1
    rows = tf.math.segment_max(rows, groups)
    return join_by(parts, groups, tf.size(rows)), rows


def _shares(sentences: tf.Tensor, rows: tf.Tensor, within: float) -> tf.Tensor:
    """Each sentence's row, plus the share of its text that lies before a point within it."""
    sizes = tf.cast(tf.strings.length(sentences) + 1, tf.float64)
    shares = (total_before(sizes, rows) + within * sizes) / group_total(sizes, rows)
    return tf.cast(rows, tf.float64) + shares
