"""Working through any number of sentences inside the graph, in bounded memory."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def in_batches(
    function: Callable[[tf.Tensor], Any],
    empty: Any,
    *,
    lengths: tf.Tensor,
    costs: tf.Tensor,
    budget: int,
    alike: float = 0.0,
) -> Any:
    """Call `function` on the indices of rows of like length, and put its results in their order.

    Args:
        empty: What `function` would return for no rows: tensors with the rows on axis 0.
        costs: What each row takes of a batch's `budget`. All rows count as much as the dearest.
        alike: The least share of the dearest's cost that a row of its batch must have.
    """
    count = tf.size(costs)
    order = tf.math.top_k(tf.cast(costs, tf.int64) * 2**16 + tf.cast(lengths, tf.int64), count)[1]

    def next_batch(start: tf.Tensor, done: Any) -> tuple[tf.Tensor, Any]:
        dearest = tf.gather(costs, order[start])
        size = tf.maximum(budget // dearest, 1)
        if alike:
            others = tf.cast(tf.gather(costs, order[start : start + size]), tf.float32)
            size = tf.reduce_sum(tf.cast(others >= alike * tf.cast(dearest, tf.float32), tf.int32))
        results = function(order[start : start + size])
        return start + size, tf.nest.map_structure(lambda *x: tf.concat(x, 0), done, results)

    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), empty)
    _, results = tf.while_loop(
        lambda start, _: start < count,
        next_batch,
        (0, empty),
        shape_invariants=(tf.TensorShape([]), shapes),
        parallel_iterations=1,
    )
    places = tf.math.invert_permutation(order)
    return tf.nest.map_structure(lambda values: tf.gather(values, places), results)
