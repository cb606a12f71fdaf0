"""The ids that a sampled softmax scores, in place of the whole vocabulary (Jean et al. 2015)."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_MOST_GROUPS = 4  # each is compiled by itself


class SoftmaxSample(NamedTuple):
    """A sum over `ids`, times `weights`, is an unbiased estimate of the sum over every id."""

    ids: tf.Tensor  # (size,)
    weights: tf.Tensor  # (size,)
    places: tf.Tensor  # (V,) each sampled id's place in `ids`


class SoftmaxSampler:
    """Takes some tokens' labels, and others at random, by priority sampling (Duffield et al. 2007).

    Args:
        counts: `(V,)`, how often each id is a label in the corpus. A common id is a likelier rival
            to the right one, so it is drawn more often, and then weighs less.
        size: How many ids to take. It is raised to leave room beyond the labels.
        tokens: About how many a pass has. If they would not fit in one sample, they are dealt into
            `groups`, each with its own.
    """

    def __init__(self, counts: np.ndarray, size: int, tokens: float = 1) -> None:
        self.size, self.groups = size, min(math.ceil(tokens / size), _MOST_GROUPS)
        self._importance = np.sqrt(counts + counts.mean() / 100).astype(np.float32)

    def __call__(self, labels: tf.Tensor) -> SoftmaxSample:
        """`labels`, `(N,)`, also seed the draw: a resumed run repeats it with no state stored."""
        total = len(self._importance)
        size = tf.minimum(tf.maximum(self.size, tf.size(labels) + 2), total)
        is_label = tf.math.unsorted_segment_sum(tf.ones_like(labels), labels, total) > 0
        importance = tf.where(is_label, math.inf, self._importance)
        seed = [tf.reduce_sum(labels), tf.reduce_sum(labels * tf.range(tf.size(labels)))]
        priorities = importance / (1 - tf.random.stateless_uniform([total], seed))
        # The best priority that is left out, or 0, sets each id's chance of having been taken.
        best, ids = tf.math.top_k(tf.pad(priorities, [[0, 1]]), size + 1)
        threshold, ids = best[-1], ids[:-1]
        weights = tf.maximum(threshold / tf.gather(importance, ids), 1)
        return SoftmaxSample(ids, weights, tf.math.unsorted_segment_sum(tf.range(size), ids, total))
