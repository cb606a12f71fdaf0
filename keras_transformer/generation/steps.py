"""The choosing step of the search, which a caller can replace, and helpers for writing steps.

`A` is the number of sentences that are still being searched. Like a model's, the `state` of a
chooser has a row for each hypothesis, `A * K` in all.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import tensorflow as tf

from keras_transformer.generation.processors import Hypotheses
from keras_transformer.models.protocol import Nest

Value = TypeVar("Value")


class Following(NamedTuple):
    """The log-probability of each id after each hypothesis. An empty beam may borrow a row."""

    table: tf.Tensor  # (N, V)
    rows: tf.Tensor  # (A, K) each beam's row

    def for_each_beam(self) -> tf.Tensor:
        return tf.gather(self.table, self.rows)  # (A, K, V)


class Choice(NamedTuple):
    """The next hypotheses, each `(A, count)`. A narrower beam keeps the first few."""

    log_probs: tf.Tensor
    parents: tf.Tensor  # among all A * K
    indices: tf.Tensor  # in `Hypotheses.vocabulary`


class Chooser(Protocol):
    """Picks the hypotheses that go on."""

    def initial_state(self, rows: tf.Tensor) -> Nest:
        """The state of one empty hypothesis for each of `rows`."""

    def choose(
        self, step: Hypotheses, state: Nest, following: Following, count: tf.Tensor
    ) -> tuple[Choice, Nest]:
        """At most `count` of the `(A, K, V)` continuations of each sentence, and their states."""


def minus_infinity(where: tf.Tensor) -> tf.Tensor:
    """Minus infinity or 0. `tf.where` takes several times as long, to broadcast its two values."""
    return tf.gather([0.0, -math.inf], tf.cast(where, tf.int32))


def gather(nest: Value, rows: tf.Tensor) -> Value:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), nest)


def seldom(condition: tf.Tensor, rare: Callable[[], Value], usual: Callable[[], Value]) -> Value:
    """`tf.cond`, for a long branch that few steps take.

    TensorFlow visits every op of a branch that is not taken. A function that it may not inline
    counts as one.
    """
    apart = tf.function(rare, autograph=False, experimental_attributes={"_noinline": True})

    def with_shapes() -> Value:
        # The optimiser cannot see into that function. It would lose the ranks of its results and
        # of all that follows from them, and warn at each softmax.
        return tf.nest.map_structure(lambda x: tf.ensure_shape(x, x.shape), apart())

    return tf.cond(condition, with_shapes, usual)
