"""From attention within pairs of sentences to an alignment between the words of two texts."""

import tensorflow as tf

from keras_transformer.prose.restoring import Attend
from keras_transformer.prose.words import Words
from keras_transformer.support.vectors import count_by, total_before


def align_words(
    sources: Words, targets: Words, pair_rows: tf.Tensor, count: tf.Tensor, attend: Attend
) -> tf.Tensor:
    """For each target word, the source word that it attends to most: `(count, words)`, padded with
    -1. Words are counted through each text. One that the model does not see has no link."""
    source_counts, target_counts = (
        count_by(side.owner >= 0, side.owner, tf.size(pair_rows)) for side in (sources, targets)
    )
    source_ends, target_ends = tf.cumsum(source_counts), tf.cumsum(target_counts)
    earlier_words, width = total_before(source_counts, pair_rows), _most(target_counts)

    def align_one(pair: tf.Tensor) -> tf.Tensor:
        source = sources.shown[source_ends[pair] - source_counts[pair] : source_ends[pair]]
        target = targets.shown[target_ends[pair] - target_counts[pair] : target_ends[pair]]
        weights = tf.where((target != "")[:, None] & (source != ""), attend(source, target), 0.0)
        # Place 0 wins only where there is nothing to align with.
        best = tf.argmax(tf.pad(weights, [[0, 0], [1, 0]]), 1, tf.int32) - 1
        best = tf.where(best < 0, -1, best + earlier_words[pair])
        return tf.pad(best, [[0, width - tf.size(best)]])

    by_pair = tf.map_fn(align_one, tf.range(tf.size(pair_rows)), parallel_iterations=1)
    ones, rows = tf.ones_like(targets.owner), tf.gather(pair_rows, targets.owner)
    found = tf.gather_nd(by_pair, tf.stack([targets.owner, total_before(ones, targets.owner)], 1))
    shape = [count, _most(count_by(rows >= 0, rows, count))]
    return tf.scatter_nd(tf.stack([rows, total_before(ones, rows)], 1), found + 1, shape) - 1


def _most(counts: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(counts), 0)
