"""From attention within pairs of sentences to an alignment between the words of two texts."""

import tensorflow as tf

from keras_transformer.prose.lexer import PYTHON_SPACES
from keras_transformer.prose.pairs import Pairs
from keras_transformer.prose.restoring import Attend
from keras_transformer.prose.vectors import count_by, total_before


def align_words(pairs: Pairs, count: tf.Tensor, attend: Attend) -> tf.Tensor:
    """For each target word, the source word that it attends to most: `(count, words)`, padded with
    -1. Words are counted through each text, as `str.split` counts them."""
    sources, source_owners = _words(pairs.source)
    targets, target_owners = _words(pairs.target)
    source_counts, target_counts = (
        count_by(owners >= 0, owners, tf.size(pairs.row))
        for owners in (source_owners, target_owners)
    )
    source_ends, target_ends = tf.cumsum(source_counts), tf.cumsum(target_counts)
    earlier_words, width = total_before(source_counts, pairs.row), _most(target_counts)

    def align_one(pair: tf.Tensor) -> tf.Tensor:
        source = sources[source_ends[pair] - source_counts[pair] : source_ends[pair]]
        target = targets[target_ends[pair] - target_counts[pair] : target_ends[pair]]
        # Place 0 wins only where there is nothing to align with.
        best = tf.argmax(tf.pad(attend(source, target), [[0, 0], [1, 0]]), 1, tf.int32) - 1
        best = tf.where(best < 0, -1, best + earlier_words[pair])
        return tf.pad(best, [[0, width - tf.size(best)]])

    by_pair = tf.map_fn(align_one, tf.range(tf.size(pairs.row)), parallel_iterations=1)
    ones, rows = tf.ones_like(target_owners), tf.gather(pairs.row, target_owners)
    found = tf.gather_nd(by_pair, tf.stack([target_owners, total_before(ones, target_owners)], 1))
    shape = [count, _most(count_by(rows >= 0, rows, count))]
    return tf.scatter_nd(tf.stack([rows, total_before(ones, rows)], 1), found + 1, shape) - 1


def _words(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """All words, each with a space before it, and the text of each."""
    spaced = tf.strings.regex_replace(texts, f"[{PYTHON_SPACES}]", " ")
    words = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    return " " + words.values, tf.cast(words.indices[:, 0], tf.int32)


def _most(counts: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(counts), 0)
