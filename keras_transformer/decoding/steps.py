"""The two steps of the search that a caller can replace: constraining and choosing.

`A` is the number of sentences that are still being searched. Like a model's, the `state` of a
constraint or a chooser has a row for each hypothesis, `A * K` in all.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import tensorflow as tf

from keras_transformer.models.protocol import Nest

Value = TypeVar("Value")


class Step(NamedTuple):
    """Where the search stands."""

    rows: tf.Tensor  # (A,) the sentences' places in the batch
    ids: tf.Tensor  # (A, K, position + 1), from the start id on
    log_probs: tf.Tensor  # (A, K); minus infinity where a beam is empty
    room: tf.Tensor  # (A, 1) how many more ids the length cap allows, this step's included
    vocabulary: tf.Tensor  # (V,) the ids that are scored, in rising order


class Choice(NamedTuple):
    """The next hypotheses, each `(A, count)`. A narrower beam keeps the first few."""

    log_probs: tf.Tensor
    parents: tf.Tensor  # among all A * K
    indices: tf.Tensor  # in `Step.vocabulary`


class Constraint(Protocol):
    """Rules out some continuations."""

    def initial_state(self, rows: tf.Tensor) -> Nest:
        """The state of one empty hypothesis for each of `rows`."""

    def rule_out(self, step: Step, state: Nest) -> tf.Tensor:
        """Minus infinity for what may not follow, else 0: three axes that fit `(A, K, V)`."""

    def advance(self, state: Nest, token_ids: tf.Tensor) -> Nest:
        """The states after `token_ids` `(A * K,)`, given those of their parents."""


class Chooser(Protocol):
    """Picks the hypotheses that go on."""

    def initial_state(self, rows: tf.Tensor) -> Nest:
        """The state of one empty hypothesis for each of `rows`."""

    def choose(
        self, step: Step, state: Nest, following: tf.Tensor, count: tf.Tensor
    ) -> tuple[Choice, Nest]:
        """At most `count` of the `(A, K, V)` continuations of each sentence, and their states."""


def minus_infinity(where: tf.Tensor) -> tf.Tensor:
    return tf.where(where, -math.inf, 0.0)


def gather(nest: Value, rows: tf.Tensor) -> Value:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), nest)


def seldom(condition: tf.Tensor, rare: Callable[[], Value], usual: Callable[[], Value]) -> Value:
    """`tf.cond`, for a long branch that few steps take.

    TensorFlow visits every op of a branch that is not taken. A function that it may not inline
    counts as one.
    """
    apart = tf.function(rare, autograph=False, experimental_attributes={"_noinline": True})
    return tf.cond(condition, apart, usual)
