"""Choosers: the best few of a sentence's `K * V` continuations, or one that is drawn."""

import math

import tensorflow as tf

from keras_transformer.decoding.constraint import Step
from keras_transformer.decoding.sampling import Sampling, draw
from keras_transformer.decoding.steps import Choice, gather
from keras_transformer.models.protocol import Nest

BLOCK = 64


class Likeliest:
    """The chooser of a plain beam search."""

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return ()

    def choose(
        self, step: Step, state: Nest, following: tf.Tensor, count: tf.Tensor
    ) -> tuple[Choice, Nest]:
        return best_candidates(step.log_probs, following, count), state


class Sampled:
    """A chooser that draws each id. Every sentence must have a beam size of 1."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return ()

    def choose(
        self, step: Step, state: Nest, following: tf.Tensor, count: tf.Tensor
    ) -> tuple[Choice, Nest]:
        following, position = following[:, 0], tf.shape(step.ids)[2] - 1
        drawn = draw(following, gather(self.sampling, step.rows), position)[:, None]
        log_probs = step.log_probs + tf.gather(following, drawn, batch_dims=1)
        return Choice(log_probs, tf.range(tf.size(step.rows))[:, None], drawn), state


def best_candidates(log_probs: tf.Tensor, next_log_probs: tf.Tensor, count: tf.Tensor) -> Choice:
    """The `count` largest sums of `log_probs` `(B, K)` and `next_log_probs` `(B, K, V)`.

    Returns the sums, their beams among all `B * K`, and their indices in `V`:
    each `(B, count)`, best first.

    `top_k` over everything would take most of a step. The best `count` values lie in the `count`
    blocks with the largest maxima, so only those are searched, and the result is exact.
    """
    batch, beams, size = tf.unstack(tf.shape(next_log_probs))
    count = tf.minimum(count, beams * size)
    padded = tf.pad(next_log_probs, [[0, 0], [0, 0], [0, -size % BLOCK]], constant_values=-math.inf)
    blocks, per_beam = tf.reshape(padded, [-1, BLOCK]), (size + BLOCK - 1) // BLOCK

    maxima = tf.reshape(tf.reduce_max(blocks, axis=1), [batch, beams, -1]) + log_probs[..., None]
    chosen = tf.math.top_k(
        tf.reshape(maxima, [batch, -1]), tf.minimum(count, beams * per_beam)
    ).indices
    chosen += tf.range(batch)[:, None] * (beams * per_beam)  # (B, count) rows of `blocks`
    sums = tf.gather(blocks, chosen) + tf.gather(tf.reshape(log_probs, [-1, 1]), chosen // per_beam)

    sums, places = tf.math.top_k(tf.reshape(sums, [batch, -1]), count)
    block = tf.gather(chosen, places // BLOCK, batch_dims=1)
    index = block % per_beam * BLOCK + places % BLOCK
    return Choice(sums, block // per_beam, tf.minimum(index, size - 1))
