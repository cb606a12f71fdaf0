"""Choosers: the best few of a sentence's `K * V` continuations."""

import math

import tensorflow as tf

from keras_transformer.generation.processors import Hypotheses
from keras_transformer.generation.steps import Choice, Following
from keras_transformer.models.protocol import Nest

BLOCK = 64


class Likeliest:
    """The chooser of a plain beam search."""

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return ()

    def choose(
        self, step: Hypotheses, state: Nest, following: Following, count: tf.Tensor
    ) -> tuple[Choice, Nest]:
        return best_candidates(step.log_probs, following, count), state


def best_candidates(log_probs: tf.Tensor, following: Following, count: tf.Tensor) -> Choice:
    """The `count` largest sums of `log_probs` `(B, K)` and what follows them.

    Returns the sums, their beams among all `B * K`, and their indices in `V`:
    each `(B, count)`, best first.

    `top_k` over everything would take most of a step. The best `count` values lie in the `count`
    blocks with the largest maxima, so only those are searched, and the result is exact.
    """
    (batch, beams), size = tf.unstack(tf.shape(log_probs), 2), tf.shape(following.table)[1]
    count, per_beam = tf.minimum(count, beams * size), (size + (BLOCK - 1)) // BLOCK
    padded = tf.pad(following.table, [[0, 0], [0, -size % BLOCK]], constant_values=-math.inf)
    blocks = tf.reshape(padded, [-1, BLOCK])

    maxima = tf.gather(tf.reshape(tf.reduce_max(blocks, axis=1), [-1, per_beam]), following.rows)
    maxima = tf.reshape(maxima + tf.expand_dims(log_probs, 2), [batch, -1])
    chosen = tf.math.top_k(maxima, tf.minimum(count, beams * per_beam)).indices  # (B, count)
    beam, block = chosen // per_beam, chosen % per_beam
    values = tf.gather(blocks, _each_row(following.rows, beam) * per_beam + block)
    sums = values + tf.expand_dims(_each_row(log_probs, beam), 2)

    sums, places = tf.math.top_k(tf.reshape(sums, [batch, -1]), count)
    which = places // BLOCK
    beam, block = _each_row(beam, which), _each_row(block, which)
    beam += tf.expand_dims(tf.range(0, batch * beams, beams), 1)
    return Choice(sums, beam, tf.minimum(block * BLOCK + places % BLOCK, size - 1))


def _each_row(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, indices, batch_dims=1)
