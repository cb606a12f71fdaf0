"""Layouts that leave out what is not there: a batch's padding, or a search's empty beams."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_transformer.layers.layout import Layout
from keras_transformer.support import backends
from keras_transformer.support.common import Tensor

_COPY_WIDTH = 64


class Live(NamedTuple):
    """Which `N` of a search's `B * K` beams hold a hypothesis."""

    beams: Tensor  # (N,) their places among all `B * K`, in rising order
    rows: Tensor  # (B, K) each beam's place among the `N`; any place for an empty beam


def layout_of(x: Tensor, mask: Tensor | None) -> Layout:
    """For `(B, T, D)`, whose padding is to reach nothing and to come out as zeros."""
    rows, length = ops.shape(x)[:2]
    if mask is None or not backends.shapes_may_vary(x):
        return Layout(rows, length, mask)
    if backends.has_value(x) and ops.all(mask):
        return Layout(rows, length)
    return RealTokens(rows, length, mask)


def without_empty_columns(ids: Tensor, pad_id: int) -> Tensor:
    """A whole dataset is often padded to its longest text, and attention would pay for that."""
    if not backends.shapes_may_vary(ids):
        return ids
    is_used = ops.any(ops.not_equal(ids, pad_id), axis=0)
    ends = ops.arange(1, ops.shape(ids)[1] + 1, dtype="int32")
    return ids[:, : ops.max(ops.where(is_used, ends, 0), initial=1)]


def of_real_tokens(
    project: Callable[[Tensor], Tensor], x: Tensor, mask: Tensor | None, keeps_zeros: bool
) -> Tensor:
    """`project(x)` onto many outputs, with zeros at padding. `keeps_zeros` if it has no bias.

    Spreading the outputs out again costs about as much as a product with `_COPY_WIDTH` inputs.
    """
    if mask is None:
        return project(x)
    real = ops.expand_dims(mask, -1)

    def at_every_place() -> Tensor:
        y = project(ops.where(real, x, ops.zeros((), x.dtype)))
        return y if keeps_zeros else ops.where(real, y, ops.zeros((), y.dtype))

    def at_real_places() -> Tensor:
        layout = layout_of(x, mask)
        return layout.spread(project(layout.gather(x)))

    if len(x.shape) != 3 or not backends.shapes_may_vary(x):
        return at_every_place()
    padding = 1 - ops.mean(ops.cast(mask, "float32"))
    return ops.cond(padding * x.shape[-1] > _COPY_WIDTH, at_real_places, at_every_place)


class LiveBeams(Layout):
    """For cross-attention. A sentence's beams are its queries, so its keys are stored once."""

    def __init__(self, live: Live) -> None:
        super().__init__(*ops.shape(live.rows))
        self.places, self.row_of = live

    def split_heads(self, x: Tensor, head_dim: int) -> Tensor:
        there, _ = self._routes(x.shape[-1] // head_dim)
        return _take(x, there, head_dim)

    def join_heads(self, x: Tensor) -> Tensor:
        _, heads, _, head_dim = x.shape
        _, back = self._routes(heads)
        return ops.reshape(_take(x, back, head_dim), (-1, heads * head_dim))

    def _routes(self, heads: int) -> tuple[Tensor, Tensor]:
        """The indices that take heads from `(N, H)` to `(B, H, T)`, and those that go back."""
        head, place = ops.arange(heads, dtype="int32"), ops.expand_dims(self.places, 1)
        there = ops.expand_dims(self.row_of, 1) * heads + ops.expand_dims(head, 1)
        return there, (place // self.length * heads + head) * self.length + place % self.length


class RealTokens(LiveBeams):
    """Only real tokens have a row. Each move is one gather, and its gradient is the move back."""

    def __init__(self, rows: Tensor, length: Tensor, mask: Tensor) -> None:
        Layout.__init__(self, rows, length)
        real = ops.reshape(ops.broadcast_to(mask, (rows, length)), (-1,))
        self.places = ops.cast(ops.nonzero(real)[0], "int32")
        so_far = ops.cumsum(ops.cast(real, "int32"))
        row_of = ops.where(real, so_far - 1, ops.shape(self.places)[0])  # padding gets one more row
        self.row_of = ops.reshape(row_of, (rows, length))

    def gather(self, x: Tensor) -> Tensor:
        return backends.linear_map(self._gather, self._spread, x)

    def spread(self, x: Tensor) -> Tensor:
        return backends.linear_map(self._spread, self._gather, x)

    def split_heads(self, x: Tensor, head_dim: int) -> Tensor:
        return backends.linear_map(lambda x: self._split(x, head_dim), super().join_heads, x)

    def join_heads(self, x: Tensor) -> Tensor:
        return backends.linear_map(super().join_heads, lambda y: self._split(y, x.shape[-1]), x)

    def for_each_row(self, values: Tensor) -> Tensor:
        values = ops.broadcast_to(values, (self.rows, self.length))
        return backends.take_rows(ops.reshape(values, (-1,)), self.places)

    def _gather(self, x: Tensor) -> Tensor:
        return _take(x, self.places, x.shape[-1])

    def _spread(self, x: Tensor) -> Tensor:
        return _take(_with_zeros(x), self.row_of, x.shape[-1])

    def _split(self, x: Tensor, head_dim: int) -> Tensor:
        return super().split_heads(_with_zeros(x), head_dim)


def _take(x: Tensor, indices: Tensor, width: int) -> Tensor:
    return backends.take_rows(ops.reshape(x, (-1, width)), indices)


def _with_zeros(x: Tensor) -> Tensor:
    return ops.concatenate([x, ops.zeros((1, x.shape[-1]), x.dtype)])
