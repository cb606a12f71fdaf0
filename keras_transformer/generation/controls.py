"""Logits processors that keep a sampled text from repeating itself, or from ending too soon."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_transformer.support.common import Tensor

# From each row's ids so far `(B, L)`, after -1s for padding, and its logits `(B, V)` to new logits.
OwnProcessor = Callable[[Tensor, Tensor], Tensor]

_BLOCKED = -1e30  # finite, so that a row in which every id is blocked can still be drawn from


class Controls(NamedTuple):
    """Every field is `(B,)`. One that no row uses costs nothing."""

    repetition_penalty: Tensor  # 1 for none
    no_repeat_ngram_size: Tensor  # 0 for none
    min_length: Tensor  # in new ids

    def __call__(self, ids: Tensor, logits: Tensor, count: Tensor, end_ids: Tensor) -> Tensor:
        """`ids` are as an `OwnProcessor` gets them, and the last `count` are new."""
        penalty, size, least = self
        logits = _where_used(penalty != 1, lambda x: _penalized(ids, x, penalty[:, None]), logits)
        logits = _where_used(size > 0, lambda x: _without_repeats(ids, x, size[:, None]), logits)
        too_soon = ops.where((count < least)[:, None], end_ids, -1)
        return _where_used(count < least, lambda x: _without(too_soon, x), logits)


def _penalized(ids: Tensor, logits: Tensor, penalty: Tensor) -> Tensor:
    """Keskar et al. (2019): an id that the row has had becomes less likely."""
    lower = ops.where(logits < 0, logits * penalty, logits / penalty)
    return ops.where(_listed(ids, logits), lower, logits)


def _without_repeats(ids: Tensor, logits: Tensor, size: Tensor) -> Tensor:
    """Block each id that has followed the row's last `size - 1` ids before."""
    places = ops.arange(ops.shape(ids)[1], dtype="int32")

    def also_matching(back: Tensor, matches: Tensor) -> Tensor:
        earlier = ops.take(ids, ops.maximum(places - back, 0), axis=1)
        same = (earlier == _from_the_end(ids, back)) & (places >= back)
        return matches & ((back >= size) | (same & (earlier >= 0)))

    longest = ops.minimum(ops.max(size), ops.shape(ids)[1] + 1)
    matches = ops.fori_loop(1, longest, also_matching, (ids >= 0) & (size > 0))
    return _without(ops.where(matches, ids, -1), logits)


def _from_the_end(ids: Tensor, back: Tensor) -> Tensor:
    return ops.take(ids, ops.reshape(ops.shape(ids)[1] - back, (1,)), axis=1)


def _without(ids: Tensor, logits: Tensor) -> Tensor:
    return ops.where(_listed(ids, logits), _BLOCKED, logits)


def _listed(ids: Tensor, logits: Tensor) -> Tensor:
    """`(B, V)`: whether each row's `ids` hold each id."""
    rows, size = ops.shape(logits)
    known = (ids >= 0) & (ids < size)
    cells = ops.arange(rows, dtype="int32")[:, None] * size + ops.where(known, ids, 0)
    counts = ops.segment_sum(ops.ravel(ops.cast(known, "int32")), ops.ravel(cells), rows * size)
    return ops.reshape(counts, (rows, size)) > 0


def _where_used(used: Tensor, process: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
    return ops.cond(ops.any(used), lambda: process(logits), lambda: logits)
