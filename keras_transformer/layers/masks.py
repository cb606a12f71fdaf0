"""Who may see whom: a pure function of places, segments and padding."""

import functools
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer._common import Tensor
from keras_transformer.backends import dtype_of
from keras_transformer.refusals import checked


class Tokens(NamedTuple):
    """What is known of a batch's tokens, apart from their vectors. Each field is `(B, length)`."""

    mask: Tensor | None = None  # False at padding
    segments: Tensor | None = None  # in a packed row, which text a token belongs to
    positions: Tensor | None = None  # where they are not simply counted

    def as_arguments(self) -> dict[str, Any]:
        """For a layer's call. Keras would fill a mask of None with one of its own."""
        mask = False if self.mask is None else self.mask
        return {"mask": mask, "segment_ids": self.segments, "positions": self.positions}

    def as_attention_arguments(self) -> dict[str, Any]:
        """For self-attention, which would also obey any mask that its input still carries."""
        arguments = self.as_arguments()
        return arguments | {"query_mask": arguments["mask"], "value_mask": False, "key_mask": False}


class Pattern(NamedTuple):
    """The rules by which `T` queries see `S` keys."""

    queries: Tokens = Tokens()
    keys: Tokens = Tokens()
    causal: bool = False
    window: int | None = None
    first: Tensor | None = None  # (B,) or (1,): the first query's place among the keys, if not 0
    allowed: Tensor | None = None  # any other rule, broadcastable to (B, H, T, S)

    def mask(self, num_queries: Tensor, num_keys: Tensor) -> Tensor | None:
        """True where a query may see a key, broadcastable to `(B, H, T, S)`. None hides nothing."""
        rules = []
        if self.causal:
            rules.append(self.offsets(num_queries, num_keys) <= 0)
        if self.window:
            rules.append(ops.abs(self.offsets(num_queries, num_keys)) < self.window)
        if self.queries.mask is not None:
            rules.append(_down(self.queries.mask))
        if self.keys.mask is not None:
            rules.append(_across(self.keys.mask))
        if self.keys.segments is not None:
            rules.append(ops.equal(_down(self.queries.segments), _across(self.keys.segments)))
        return all_of(*rules, self.allowed)

    def offsets(self, num_queries: Tensor, num_keys: Tensor) -> Tensor:
        """A key's place minus a query's, `(B or 1, 1, T, S)`."""
        return _across(count_from(None, num_keys)) - _down(count_from(self.first, num_queries))

    def distances(self, num_queries: Tensor, num_keys: Tensor) -> Tensor:
        """The offsets or, where the tokens were given positions, the differences of those."""
        if self.keys.positions is None:
            return self.offsets(num_queries, num_keys)
        return ops.cast(_across(self.keys.positions) - _down(self.queries.positions), "int32")


def _down(x: Tensor) -> Tensor:
    return ops.expand_dims(ops.expand_dims(x, 1), 3)  # (B, T) to (B, 1, T, 1)


def _across(x: Tensor) -> Tensor:
    return ops.expand_dims(ops.expand_dims(x, 1), 1)  # (B, S) to (B, 1, 1, S)


def all_of(*masks: Any) -> Tensor | None:
    """True where every mask that is given is True, or None if none is given."""
    given = [mask for mask in map(as_mask, masks) if mask is not None]
    return functools.reduce(ops.logical_and, given) if given else None


def as_mask(mask: Any) -> Tensor | None:
    """A caller's mask as booleans, in which all but zero is True. False stands for no mask."""
    if mask is None or mask is False:
        return None
    if not isinstance(mask, keras.KerasTensor):
        mask = ops.convert_to_tensor(mask)
    return mask if dtype_of(mask) == "bool" else ops.not_equal(mask, 0)


def refuse_additive(x: Tensor, **masks: Any) -> Tensor:
    """`x`, unless a mask looks like one to add to the scores, whose zeros mean the opposite."""
    for name, mask in masks.items():
        if mask is None or mask is False or "float" not in dtype_of(ops.convert_to_tensor(mask)):
            continue
        x = checked(
            x,
            ops.logical_or(ops.any(ops.less(mask, 0)), ops.all(ops.equal(mask, 0))),
            f"`{name}` holds negative numbers or only zeros, as an additive mask does. Pass "
            "booleans that are True where attention may look, such as `additive_mask == 0`.",
        )
    return x


def count_from(first: Tensor | None, length: Tensor) -> Tensor:
    """`first`, `first + 1`, ... for each row, `(B or 1, length)`. None starts at 0."""
    places = ops.expand_dims(ops.arange(length, dtype="int32"), 0)
    return places if first is None else places + ops.expand_dims(first, 1)


def leading_pads(mask: Tensor) -> Tensor:
    """How many pads come before each row's first real token, `(B,)`."""
    so_far = ops.cumsum(ops.cast(mask, "int32"), axis=1)
    return ops.sum(ops.cast(ops.equal(so_far, 0), "int32"), axis=1)


def count_positions(tokens: Tokens, length: Tensor) -> Tensor:
    """Positions `(B or 1, length)`, from 0 at the first real token of a row or of a segment.

    A pad between real tokens keeps its place. Leading pads get 0.
    """
    places = count_from(None, length)
    if tokens.segments is None:
        if tokens.mask is None:
            return places
        return ops.maximum(count_from(-leading_pads(tokens.mask), length), 0)
    segments = ops.cast(tokens.segments, "int32")
    real = ops.ones_like(segments, "bool") if tokens.mask is None else tokens.mask
    is_first = ops.equal(ops.cumsum(ops.cast(real, "int32"), axis=1), 1)
    previous = ops.roll(_latest(segments, real), 1, axis=1)
    starts = real & (is_first | ops.not_equal(segments, previous))
    return places - _latest(places, starts)


def _latest(values: Tensor, chosen: Tensor) -> Tensor:
    """At each place of `(B, T)`, the value at the last `chosen` place up to it, or else 0."""
    rows, length = ops.shape(chosen)
    chosen = ops.cast(chosen, "int32")
    runs = ops.cumsum(chosen, axis=1) + (length + 1) * ops.arange(rows, dtype="int32")[:, None]
    firsts = ops.segment_sum(ops.ravel(values * chosen), ops.ravel(runs), rows * (length + 1))
    return ops.take(ops.cast(firsts, "int32"), runs, axis=0)
