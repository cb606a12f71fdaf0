"""Who may see whom: a pure function of places, segments and padding."""

import functools
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.support.backends import dtype_of
from keras_transformer.support.common import Tensor
from keras_transformer.support.refusals import checked


class Tokens(NamedTuple):
    """What is known of a batch's tokens, apart from their vectors. Each field is `(B, length)`."""

    mask: Tensor | None = None  # False at padding
    segments: Tensor | None = None  # in a packed row, which text a token belongs to
    positions: Tensor | None = None  # where they are not simply counted

    def as_arguments(self) -> dict[str, Any]:
        """For a layer's call. Keras would fill a mask of None with one of its own."""
        mask = False if self.mask is None else self.mask
        return {"mask": mask, "segment_ids": self.segments, "positions": self.positions}


class Pattern(NamedTuple):
    """The rules by which `T` queries see `S` keys."""

    queries: Tokens = Tokens()
    keys: Tokens = Tokens()
    causal: bool = False
    window: int | None = None
    first: Tensor | None = None  # (B,) or (1,): the first query's place among the keys, if not 0
    allowed: Tensor | None = None  # any other rule, broadcastable to (B, H, T, S)
    bias: Tensor | None = None  # of such a shape too; it is added to the scores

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
        return _across(self.keys.positions) - _down(self.queries.positions)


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


def joined_masks(mask: Any, *others: Any) -> Any:
    """What all the given ones allow, or None. It is False, for no padding, if `mask` or all are."""
    given = [x for x in (mask, *others) if x is not None]
    if mask is False or (given and all(x is False for x in given)):
        return False
    return given[0] if len(given) == 1 else all_of(*given)


def refuse_additive(x: Tensor, only_0_and_1: bool = False, **masks: Any) -> Tensor:
    """`x`, unless a mask looks like one to add to the scores, whose zeros mean the opposite."""
    for name, mask in masks.items():
        dtype = "bool" if mask is None or mask is False else dtype_of(ops.convert_to_tensor(mask))
        if "float" in dtype:
            odd = (
                ops.not_equal(mask, 0) & ops.not_equal(mask, 1)
                if only_0_and_1
                else ops.less(mask, 0)
            )
            wrong = ops.logical_or(ops.any(odd), ops.all(ops.equal(mask, 0)))
        elif dtype.startswith("int") and only_0_and_1:
            wrong = ops.any(ops.less(mask, 0))
        else:
            continue
        x = checked(
            x,
            wrong,
            f"`{name}` holds numbers other than 0 and 1, or only zeros, as an additive mask does. "
            "Pass booleans that are True where attention may look. To add numbers to the scores, "
            "pass them as `attention_bias`.",
        )
    return x


def refuse_rounded_positions(x: Tensor, tokens: Tokens, absolute: bool = False) -> Tensor:
    """`x`, unless its given positions are so large that float32 makes neighbours equal."""
    if tokens.positions is None:
        return x
    is_exact = dtype_of(tokens.positions) == "float64" or "int" in dtype_of(tokens.positions)
    positions = from_first_real(tokens) if is_exact and not absolute else tokens.positions
    return checked(
        x,
        ops.any(all_of(ops.abs(positions) >= 2**24, tokens.mask)),
        f"A position is over {2**24:,}, where float32 cannot tell neighbours apart. Count from "
        "each row's first position, or in a larger unit.",
    )


def pattern_between(
    query: Tensor,
    key: Tensor,
    query_mask: Tensor | None,
    key_mask: Tensor | None,
    causal: bool,
    segment_ids: Tensor | None,
    positions: Tensor | None,
    attention_mask: Tensor | None,
    attention_bias: Tensor | None,
) -> Pattern:
    """The arguments of a call, checked. Segments and positions are the queries' and the keys'."""
    for name, given in (("segment_ids", segment_ids), ("positions", positions)):
        lengths = {query.shape[1], key.shape[1], None if given is None else given.shape[-1]}
        if given is not None and len(lengths - {None}) > 1:
            raise ValueError(
                f"`{name}` has shape {tuple(given.shape)}, but there are {query.shape[1]} queries "
                f"and {key.shape[1]} keys. It is for self-attention, with one for each token."
            )
    if positions is not None and len(positions.shape) == 1:
        positions = ops.expand_dims(positions, 0)
    if attention_bias is not None and "float" not in dtype_of(attention_bias):
        raise ValueError("`attention_bias` must be floats. Pass booleans as `attention_mask`.")
    return Pattern(
        Tokens(query_mask, segment_ids, positions),
        Tokens(key_mask, segment_ids, positions),
        causal=causal,
        allowed=with_four_axes("attention_mask", as_mask(attention_mask), query, key),
        bias=with_four_axes("attention_bias", attention_bias, query, key),
    )


def with_four_axes(name: str, x: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
    """A value for each query and key, so that it broadcasts to `(B, H, T, S)`."""
    if x is None:
        return None
    lengths = query.shape[1], key.shape[1]
    sizes = zip(reversed(tuple(x.shape)), reversed(lengths), strict=False)
    if any(needed is not None and size not in (None, 1, needed) for size, needed in sizes):
        raise ValueError(
            f"`{name}` has shape {tuple(x.shape)}, but there are {lengths[0]} queries and "
            f"{lengths[1]} keys. It must broadcast to (batch, queries, keys)."
        )
    return ops.expand_dims(x, 1) if len(x.shape) == 3 else x[(None,) * (4 - len(x.shape))]


def shift_between(pattern: Pattern, query: Tensor, key: Tensor) -> Tensor | None:
    """`Pattern.first` for two sequences, each of which counts from its own first real token."""
    masks = pattern.queries.mask, pattern.keys.mask
    if all(mask is None for mask in masks):
        return None
    query_pads, key_pads = (0 if mask is None else leading_pads(mask) for mask in masks)
    if any(mask is None for mask in masks):  # at equal lengths, one mask is taken to serve both
        differ = ops.not_equal(ops.shape(query)[1], ops.shape(key)[1])
        return (key_pads - query_pads) * ops.cast(differ, "int32")
    return key_pads - query_pads


def from_first_real(tokens: Tokens) -> Tensor:
    """The given positions, less each row's first, so that large timestamps stay exact as floats."""
    mask, positions = tokens.mask, ops.convert_to_tensor(tokens.positions)
    if mask is None:
        return positions - positions[:, :1]
    is_first = ops.logical_and(mask, ops.equal(ops.cumsum(ops.cast(mask, "int32"), axis=1), 1))
    first = ops.sum(ops.where(is_first, positions, ops.zeros_like(positions)), 1, keepdims=True)
    return positions - ops.cast(first, positions.dtype)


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
