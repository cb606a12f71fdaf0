"""Working through any number of sentences inside the graph, in bounded memory."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_LEAST_SHARE = 64.0  # a smaller batch spends its time reading the weights


def in_batches(
    function: Callable[[tf.Tensor], Any],
    empty: Any,
    *,
    lengths: tf.Tensor,
    costs: tf.Tensor,
    budget: int,
    alike: float = 0.0,
    at_once: int = 1,
) -> Any:
    """Call `function` on the indices of rows of like length, and put its results in their order.

    Args:
        empty: What `function` would return for no rows: tensors with the rows on axis 0.
        costs: What each row takes of a batch's `budget`. All rows count as much as the dearest.
        alike: The least share of the dearest's cost that a row of its batch must have.
        at_once: How many batches may run side by side. None gets more than its share of the rows.
    """
    count = tf.size(costs)
    order = tf.math.top_k(tf.cast(costs, tf.int64) * 2**16 + tf.cast(lengths, tf.int64), count)[1]

    def next_batch(start: tf.Tensor, done: Any) -> tuple[tf.Tensor, Any]:
        dearest = tf.gather(costs, order[start])
        size = tf.maximum(budget // dearest, 1)
        if alike or at_once > 1:
            own = tf.cast(tf.gather(costs, order[start : start + size]), tf.float32)
            share = tf.maximum(tf.cast(tf.reduce_sum(costs), tf.float32) / at_once, _LEAST_SHARE)
            joins = (own >= alike * own[0]) & (tf.cumsum(own, exclusive=True) < share)
            size = tf.reduce_sum(tf.cast(joins, tf.int32))
        results = function(order[start : start + size])
        return start + size, tf.nest.map_structure(lambda *x: tf.concat(x, 0), done, results)

    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), empty)
    _, results = tf.while_loop(
        lambda start, _: start < count,
        next_batch,
        (0, empty),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=at_once,
    )
    places = tf.math.invert_permutation(order)
    return tf.nest.map_structure(lambda values: tf.gather(values, places), results)
