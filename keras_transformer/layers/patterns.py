"""Reads the arguments of a call to attention as a `Pattern`, and as positions to rotate by."""

from typing import Protocol

from keras import ops

from keras_transformer._common import Tensor
from keras_transformer.layers.masks import Pattern, Tokens, as_mask, count_from, leading_pads


class Options(Protocol):
    positions: str | None
    sliding_window: int | None
    count_padding: bool


def pattern_of_call(
    options: Options,
    query: Tensor,
    key: Tensor,
    queries: Tokens,
    key_mask: Tensor | None,
    attention_mask: Tensor | None,
    causal: bool,
) -> Pattern:
    """`queries` may have segments and positions, which are then the keys' too."""
    for name, given in (("segment_ids", queries.segments), ("positions", queries.positions)):
        lengths = {query.shape[1], key.shape[1], None if given is None else given.shape[-1]}
        if given is not None and len(lengths - {None}) > 1:
            raise ValueError(
                f"`{name}` has shape {tuple(given.shape)}, but there are {query.shape[1]} queries "
                f"and {key.shape[1]} keys. It is for self-attention, with one for each token."
            )
    if queries.positions is not None:
        if options.positions is None:
            raise ValueError('Only "rotary" or "relative" attention can be given `positions`.')
        queries = queries._replace(positions=_from_first_real(queries.positions, key_mask))
    pattern = Pattern(queries, queries._replace(mask=key_mask), causal, options.sliding_window)
    if attention_mask is not None:
        pattern = pattern._replace(allowed=_with_four_axes(attention_mask, query, key))
    counts = (options.positions or options.sliding_window) and not options.count_padding
    if counts and not (causal or query is key or queries.positions is not None):
        pattern = pattern._replace(first=_shift(pattern, ops.shape(query)[1], ops.shape(key)[1]))
    return pattern


def rotary_positions(
    options: Options, query: Tensor, key: Tensor, pattern: Pattern
) -> tuple[Tensor | None, Tensor | None]:
    """Those of the queries and of the keys, each `(B or 1, length)`, if they are to be rotated.

    Only distances matter, but counting from the first real key keeps padding out of the rounding.
    """
    if options.positions != "rotary":
        return None, None
    if pattern.keys.positions is not None:
        return pattern.queries.positions, pattern.keys.positions
    queries, keys = (
        count_from(pattern.first, ops.shape(query)[1]),
        count_from(None, ops.shape(key)[1]),
    )
    if pattern.keys.mask is None:
        return queries, keys
    pads = ops.expand_dims(leading_pads(pattern.keys.mask), 1)
    return queries - pads, keys - pads


def _shift(pattern: Pattern, num_queries: Tensor, num_keys: Tensor) -> Tensor | None:
    """Between two sequences, each counts from its own first real token."""
    masks = pattern.queries.mask, pattern.keys.mask
    if all(mask is None for mask in masks):
        return None
    query_pads, key_pads = (0 if mask is None else leading_pads(mask) for mask in masks)
    if any(mask is None for mask in masks):  # at equal lengths, one mask is taken to serve both
        return (key_pads - query_pads) * ops.cast(ops.not_equal(num_queries, num_keys), "int32")
    return key_pads - query_pads


def _from_first_real(positions: Tensor, mask: Tensor | None) -> Tensor:
    """`(B or 1, T)`, less each row's first, so that large timestamps stay exact as floats."""
    positions = ops.expand_dims(positions, 0) if len(positions.shape) == 1 else positions
    if mask is None:
        return positions - positions[:, :1]
    is_first = ops.logical_and(mask, ops.equal(ops.cumsum(ops.cast(mask, "int32"), axis=1), 1))
    first = ops.sum(ops.where(is_first, positions, ops.zeros_like(positions)), 1, keepdims=True)
    return positions - ops.cast(first, positions.dtype)


def _with_four_axes(attention_mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    mask, lengths = as_mask(attention_mask), (query.shape[1], key.shape[1])
    assert mask is not None
    sizes = zip(reversed(tuple(mask.shape)), reversed(lengths), strict=False)
    if any(needed is not None and size not in (None, 1, needed) for size, needed in sizes):
        raise ValueError(
            f"`attention_mask` has shape {tuple(mask.shape)}, but there are {lengths[0]} queries "
            f"and {lengths[1]} keys. It must broadcast to (batch, queries, keys)."
        )
    if len(mask.shape) == 3:
        return ops.expand_dims(mask, 1)
    return mask[(None,) * (4 - len(mask.shape))]
