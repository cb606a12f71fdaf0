"""The loss without the logits, which are a step's largest tensor, in a plain TensorFlow graph.

An output layer leaves the two factors of its product on the logits. The loss multiplies them
itself: only for the labels that count, and a few rows at a time. The graph then drops the logits.
"""

from typing import Any, NamedTuple, Self

from keras import ops

from keras_transformer.support import backends, internals
from keras_transformer.support.common import NEVER_BELOW, Tensor
from keras_transformer.support.refusals import checked

# The logits are made in tiles of 8 MB. Anything over 32 MB is slow to get from glibc.
_TILE, _MOST_IDS = 2**21, 2**13


class Factors(NamedTuple):
    """The logits `vectors table^T + bias`, which are zero where `mask` is False."""

    vectors: Tensor  # (..., D)
    mask: Tensor | None  # (...)
    table: Tensor  # (V, D)
    bias: Tensor | None  # (V,)


def with_factors(logits: Tensor, factors: Factors) -> Tensor:
    """Only Keras's own step is known to want no gradient of the logits themselves."""
    is_plain = backends.is_plain_tensorflow() and not backends.has_value(logits)
    if is_plain and logits.dtype == factors.table.dtype == "float32":
        # The weights are read now, since the metrics come after the update.
        table, bias = (x if x is None else ops.copy(x) for x in (factors.table, factors.bias))
        internals.note(logits, "factors", factors._replace(table=table, bias=bias))
    return logits


def factors_of(logits: Tensor) -> Factors | None:
    factors = internals.noted(logits, "factors")
    return factors if factors is not None and internals.is_only_for_keras_step(logits) else None


class _Sweep(NamedTuple):
    log_totals: Tensor  # (N,): the logarithm of each softmax's denominator
    best: Tensor  # (N,): the id with the highest logit
    predicted: Tensor  # (N, D): the table's rows, averaged by each softmax
    d_table: Tensor  # (V, D): the sum so far, plus each softmax times its row of `weighted`


class LazyLogits(NamedTuple):
    """The logits `rows table^T`, `(N, V)`, which are never all in memory."""

    rows: Tensor
    table: Tensor
    possible: Tensor | None  # (V, 1): False for an id that a bias rules out

    @classmethod
    def at(cls, factors: Factors, counted: Tensor) -> tuple[Self, Tensor]:
        """Those where `counted` is True, and their places among all."""
        x, mask, table, bias = factors
        differ = ops.any(ops.not_equal(ops.stack(ops.shape(counted)), ops.stack(ops.shape(x)[:-1])))
        x = checked(x, differ, "The labels must have the shape of the logits, less its last axis.")
        places, possible = ops.cast(ops.nonzero(ops.ravel(counted))[0], "int32"), None
        if bias is not None:  # it is one more column, whose input is always 1
            x = ops.concatenate([x, ops.ones_like(x[..., :1])], axis=-1)
            bias = ops.maximum(bias[:, None], -1e30)  # -inf times a share of 0 would be NaN
            table, possible = ops.hstack([table, bias]), bias > NEVER_BELOW
        if mask is not None:
            x = ops.where(ops.expand_dims(mask, -1), x, 0.0)
        rows = backends.take_rows_densely(ops.reshape(x, (-1, x.shape[-1])), places)
        return cls(rows, table, possible), places

    def argmax(self) -> Tensor:
        return _sweep(self.rows, self.table, self.rows, self.table).best

    def cross_entropy(self, labels: Tensor, smoothing: float) -> Tensor:
        """Each label's, for a metric."""
        log_totals = _sweep(self.rows, self.table, self.rows, self.table).log_totals
        return log_totals - ops.sum(self.rows * self._targets(labels, smoothing), axis=1)

    def total_cross_entropy(self, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
        """A weighted sum, for the loss. The logits' gradient is the softmax less the target."""

        def total(rows: Tensor, table: Tensor, weights: Tensor) -> tuple[Tensor, Any]:
            weighted, targets = weights[:, None] * rows, self._targets(labels, smoothing)
            d_table = ops.segment_sum((smoothing - 1) * weighted, labels, table.shape[0])
            if smoothing:
                d_table -= self._shares() * (smoothing * ops.sum(weighted, axis=0))
            sweep = _sweep(rows, table, weighted, d_table)
            losses = sweep.log_totals - ops.sum(rows * targets, axis=1)
            slopes = weights[:, None] * (sweep.predicted - targets), sweep.d_table, losses
            return ops.sum(weights * losses), lambda upstream: [x * upstream for x in slopes]

        return backends.with_gradient(total, self.rows, self.table, weights)

    def _targets(self, labels: Tensor, smoothing: float) -> Tensor:
        """The table's rows, averaged by each smoothed target."""
        labelled = backends.take_rows(self.table, labels)
        if not smoothing:
            return labelled
        if self.possible is None:
            mean = ops.mean(self.table, axis=0)
        else:
            mean = ops.sum(self.table * self._shares(), axis=0)
        return (1 - smoothing) * labelled + smoothing * mean

    def _shares(self) -> Tensor:
        """Each id's share in what smoothing spreads."""
        if self.possible is None:
            return 1 / self.table.shape[0]
        return ops.cast(self.possible, "float32") / ops.sum(ops.cast(self.possible, "float32"))


def _sweep(rows: Tensor, table: Tensor, weighted: Tensor, d_table: Tensor) -> _Sweep:
    """One loop for all that anyone asks. TensorFlow prunes the results that are not used."""
    import tensorflow as tf

    parts = [slice(i, i + _MOST_IDS) for i in range(0, table.shape[0], _MOST_IDS)]
    tables, size = [table[part] for part in parts], _TILE // min(table.shape[0], _MOST_IDS)
    count = tf.maximum((tf.shape(rows)[0] + size - 1) // size, 1)

    def add_chunk(i: Tensor, lists: list[Any], sums: list[Tensor]) -> tuple[Any, ...]:
        chunk = slice(i * size, (i + 1) * size)
        *found, terms = _of_chunk(rows[chunk], tables, weighted[chunk])
        lists = [items.write(i, item) for items, item in zip(lists, found, strict=True)]
        return i + 1, lists, [a + b for a, b in zip(sums, terms, strict=True)]

    kinds = (tf.float32, [None]), (tf.int32, [None]), (tf.float32, [None, rows.shape[1]])
    lists = [tf.TensorArray(t, count, element_shape=s, infer_shape=False) for t, s in kinds]
    start = 0, lists, [d_table[part] for part in parts]
    _, lists, sums = tf.while_loop(lambda i, *_: i < count, add_chunk, start, parallel_iterations=1)
    log_totals, best, predicted = (items.concat() for items in lists)
    return _Sweep(log_totals, best, predicted, tf.concat(sums, 0))


def _of_chunk(rows: Tensor, tables: list[Tensor], weighted: Tensor) -> _Sweep:
    """Each part of the table has a softmax of its own, and then a share of the whole."""
    import tensorflow as tf

    logits = [tf.matmul(rows, table, transpose_b=True) for table in tables]
    highest = tf.stack([tf.reduce_max(x, 1) for x in logits], 1)  # (rows, parts)
    best = tf.stack([i * _MOST_IDS + tf.argmax(x, 1, tf.int32) for i, x in enumerate(logits)], 1)
    softmaxes = [tf.nn.softmax(x) for x in logits]
    log_totals = highest - tf.math.log(tf.stack([tf.reduce_max(x, 1) for x in softmaxes], 1))
    shares = tf.split(tf.nn.softmax(log_totals), len(tables), 1)
    each = list(zip(shares, softmaxes, tables, strict=True))
    return _Sweep(
        tf.reduce_logsumexp(log_totals, 1),
        tf.gather(best, tf.argmax(highest, 1), batch_dims=1),
        tf.add_n([share * (softmax @ table) for share, softmax, table in each]),
        [tf.matmul(softmax, share * weighted, transpose_a=True) for share, softmax, _ in each],
    )
