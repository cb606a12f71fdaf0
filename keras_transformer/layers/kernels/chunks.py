"""Exact attention without the whole matrix, after Rabe and Staats (2021) and Dao et al. (2022).

A chunk of queries meets one chunk of keys at a time, and only those that a causal mask or a window
lets it see. Its softmax is kept as a running maximum and total. The backward pass computes each
tile of weights again, so memory is linear in the length. Every tile has one shape, as XLA needs.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.dot_product import HIDDEN_SCORE, scaled_scores
from keras_transformer.layers.kernels import stores
from keras_transformer.layers.kernels.dropout import Draw
from keras_transformer.layers.kernels.stores import Store
from keras_transformer.layers.masks import Pattern, Tokens, all_of
from keras_transformer.layers.positions import bias_at, bias_gradient
from keras_transformer.support import backends
from keras_transformer.support.common import Tensor

CHUNK_SIZE = 256


def in_chunks(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    pattern: Pattern,
    bias_table: Tensor | None,
    dropout: Draw | None,
) -> Tensor:
    """Attention's outputs `(B, H, T, d)`, with a first derivative of their own."""
    arguments = queries, keys, values, bias_table, pattern, dropout
    leaves = keras.tree.flatten(arguments)

    @ops.custom_gradient
    def attend(*tensors: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        rest = map(ops.stop_gradient, tensors)  # or a tape would keep every tile
        filled = [next(rest) if ops.is_tensor(leaf) else leaf for leaf in leaves]
        tiles = _Tiles(*keras.tree.pack_sequence_as(arguments, filled))
        outputs, log_totals = tiles.forward()

        def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor | None, ...]:
            gradients = tiles.backward(
                outputs, log_totals, args[0] if upstream is None else upstream
            )
            return *gradients, *[None] * (len(tensors) - len(gradients))

        return ops.cast(outputs, queries.dtype), gradient

    return attend(*filter(ops.is_tensor, leaves))  # a custom gradient may close over no tensor


class _Chunks:
    """Axis 2 of a `(B, H, length, d)` tensor, in chunks of one size. The last may overhang."""

    def __init__(self, x: Tensor, size: int) -> None:
        self.like, self.length = x, ops.shape(x)[2]
        known = isinstance(self.length, int)
        self.size = min(size, self.length) if known else ops.clip(self.length, 1, size)
        self.count = (self.length + self.size - 1) // self.size

    def places(self, number: Tensor) -> Tensor:
        return number * self.size + ops.arange(self.size, dtype="int32")

    def take(self, x: Tensor | None, number: Tensor, axis: int = 2) -> Tensor:
        """One chunk of `x`. An axis that broadcasts is left as it is."""
        if x is None or x.shape[axis] == 1:
            return x
        return ops.take(x, ops.minimum(self.places(number), ops.shape(x)[axis] - 1), axis=axis)

    def tokens(self, tokens: Tokens, number: Tensor) -> Tokens:
        """One chunk of `tokens`, with its overhang as padding."""
        mask, *others = (self.take(field, number, axis=1) for field in tokens)
        return Tokens(all_of(mask, (self.places(number) < self.length)[None]), *others)

    def zeros(self, width: int) -> Tensor:
        shape = (*ops.shape(self.like)[:2], self.size, width)
        return ops.zeros(shape, backends.wide_dtype(self.like))

    def store(self, width: int) -> Store:
        """Zeros for each chunk."""
        return stores.zeros(self.zeros(width), self.count)

    def join(self, store: Store, width: int) -> Tensor:
        """A store as `(B, H, length, width)`."""
        x = ops.moveaxis(stores.stacked(store, self.zeros(width)), 0, 2)
        rows, heads = ops.shape(x)[:2]
        x = ops.reshape(x, (rows, heads, self.count * self.size, width))
        return ops.take(x, ops.arange(self.length, dtype="int32"), axis=2)


class _Tiles:
    def __init__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        bias_table: Tensor | None,
        pattern: Pattern,
        dropout: Draw | None,
    ) -> None:
        self.queries, self.keys, self.values = queries, keys, values
        self.bias_table, self.pattern, self.dropout = bias_table, pattern, dropout
        size = min(CHUNK_SIZE, max(pattern.window or CHUNK_SIZE, CHUNK_SIZE // 2))
        self.rows, self.columns = _Chunks(queries, size), _Chunks(keys, size)
        self.width = queries.shape[-1]

    def forward(self) -> tuple[Tensor, Tensor]:
        """The outputs, and the logarithm of each softmax's denominator."""
        rows = self.rows

        def add_row(i: Tensor, kept: tuple[Store, Store]) -> tuple[Store, Store]:
            query = rows.take(self.queries, i)

            def add_tile(j: Tensor, running: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
                output, total, highest = running
                scores = self._scores(query, self.columns.take(self.keys, j), self._pattern(i, j))
                new_highest = ops.maximum(highest, ops.max(scores, -1, keepdims=True))
                weights, fade = ops.exp(scores - new_highest), ops.exp(highest - new_highest)
                term = _product(self._drop(weights, i, j), self.columns.take(self.values, j))
                total = total * fade + ops.sum(weights, -1, keepdims=True)
                return output * fade + term, total, new_highest

            # Hidden scores lie far below this maximum, so they weigh nothing, even all alone.
            start = rows.zeros(self.width), rows.zeros(1), rows.zeros(1) + HIDDEN_SCORE / 2
            output, total, highest = _loop(*self._in_sight(i), add_tile, start)
            total = ops.maximum(total, 1.0)  # 0 where no key was seen, and else at least 1
            outputs, log_totals = kept
            outputs = stores.put(outputs, i, output / total)
            return outputs, stores.put(log_totals, i, highest + ops.log(total))

        outputs, log_totals = _loop(0, rows.count, add_row, (rows.store(self.width), rows.store(1)))
        return rows.join(outputs, self.width), rows.join(log_totals, 1)

    def backward(self, outputs: Tensor, log_totals: Tensor, upstream: Tensor) -> list[Tensor]:
        """The gradients of the queries, keys and values, and of the bias table if there is one."""
        rows, columns, scale = self.rows, self.columns, self.width**-0.5
        # A softmax's gradient is w * (dw - sum(w * dw)), and that sum is the output's own product.
        means = ops.sum(ops.cast(upstream, outputs.dtype) * outputs, -1, keepdims=True)

        def add_row(i: Tensor, sums: tuple[Any, ...]) -> tuple[Any, ...]:
            parts = self.queries, upstream, log_totals, means
            query, d_output, log_total, mean = (rows.take(x, i) for x in parts)

            def add_tile(j: Tensor, sums: tuple[Any, ...]) -> tuple[Any, ...]:
                d_query, d_keys, d_values, *d_table = sums
                key, value = columns.take(self.keys, j), columns.take(self.values, j)
                pattern = self._pattern(i, j)
                weights = ops.exp(self._scores(query, key, pattern) - log_total)
                d_weights = self._drop(_product(d_output, _turned(value)), i, j)
                d_scores = weights * (d_weights - mean)
                d_value = _product(_turned(self._drop(weights, i, j)), d_output)
                distances = pattern.distances(rows.size, columns.size)
                return (
                    d_query + _product(d_scores, key) * scale,
                    stores.add(d_keys, j, _product(_turned(d_scores), query) * scale),
                    stores.add(d_values, j, d_value),
                    *(x + bias_gradient(x, distances, d_scores) for x in d_table),
                )

            start = rows.zeros(self.width), *sums[1:]
            d_query, *others = _loop(*self._in_sight(i), add_tile, start)
            return stores.put(sums[0], i, d_query), *others

        sides = rows, columns, columns
        tables = [] if self.bias_table is None else [ops.zeros_like(self.bias_table)]
        sums = _loop(0, rows.count, add_row, (*(side.store(self.width) for side in sides), *tables))
        joined = (side.join(store, self.width) for side, store in zip(sides, sums, strict=False))
        return [*(ops.cast(x, self.queries.dtype) for x in joined), *sums[3:]]

    def _in_sight(self, i: Tensor) -> tuple[Tensor, Tensor]:
        """The range of key chunks of which query chunk `i` may see something."""
        pattern, columns = self.pattern, self.columns
        earliest, latest = i * self.rows.size, (i + 1) * self.rows.size - 1
        if pattern.first is not None:
            earliest, latest = earliest + ops.min(pattern.first), latest + ops.max(pattern.first)
        start, stop = 0, columns.count
        if pattern.window:
            start = ops.maximum(earliest - pattern.window + 1, 0) // columns.size
        if pattern.window or pattern.causal:
            latest = latest if pattern.causal else latest + (pattern.window or 1) - 1
            stop = ops.minimum(latest // columns.size + 1, stop)
        return start, stop

    def _pattern(self, i: Tensor, j: Tensor) -> Pattern:
        """A tile is a small attention of its own."""
        pattern, rows, columns = self.pattern, self.rows, self.columns
        first = ops.reshape(i * rows.size - j * columns.size, (1,))
        return pattern._replace(
            queries=rows.tokens(pattern.queries, i),
            keys=columns.tokens(pattern.keys, j),
            first=first if pattern.first is None else first + pattern.first,
            allowed=columns.take(rows.take(pattern.allowed, i), j, axis=3),
        )

    def _scores(self, query: Tensor, key: Tensor, pattern: Pattern) -> Tensor:
        sizes, table = (self.rows.size, self.columns.size), self.bias_table
        bias = None if table is None else bias_at(table, pattern.distances(*sizes))
        scores = scaled_scores(query, key, bias)
        return scores + (1.0 - ops.cast(pattern.mask(*sizes), scores.dtype)) * HIDDEN_SCORE

    def _drop(self, x: Tensor, i: Tensor, j: Tensor) -> Tensor:
        tile = i * self.columns.count + j
        return x if self.dropout is None else self.dropout.part(tile).apply(x)


def _loop(start: Tensor, stop: Tensor, body: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    def step(number: Tensor, *state: Any) -> tuple[Any, ...]:
        return number + 1, *body(number, state)

    start = ops.convert_to_tensor(start, "int32")
    return ops.while_loop(lambda number, *_: number < stop, step, (start, *state))[1:]


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a b`, multiplied in `b`'s type and handed back in a type that is fit for sums."""
    return ops.cast(ops.matmul(ops.cast(a, b.dtype), b), backends.wide_dtype(b))


def _turned(x: Tensor) -> Tensor:
    return ops.swapaxes(x, -1, -2)
