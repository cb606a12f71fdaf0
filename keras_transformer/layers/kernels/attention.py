"""Three ways to compute one function, `scaled_dot_product_attention`, and the choice of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from keras import ops

from keras_transformer.layers.dot_product import HIDDEN_SCORE, scaled_dot_product_attention
from keras_transformer.layers.kernels.chunks import in_chunks
from keras_transformer.layers.kernels.dropout import Draw
from keras_transformer.layers.masks import Pattern
from keras_transformer.support import backends
from keras_transformer.support.common import Tensor

MOST_SCORES = 1024 * 1024  # a head's matrix is built whole up to this size
_KNOWN_SHORT = ContextVar("known_short", default=False)


class PositionBias(NamedTuple):
    """What is added to the scores, by the distance between a query and a key."""

    at: Callable[[Tensor], Tensor]  # from distances (B or 1, 1, T, S)
    reach: int | None = None  # beyond this distance, it stays the same


@contextmanager
def whole_matrices() -> Iterator[None]:
    """Promise short inputs, so that a graph for any length is traced without the chunks."""
    token = _KNOWN_SHORT.set(True)
    try:
        yield
    finally:
        _KNOWN_SHORT.reset(token)


def attend_with_each_head(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    pattern: Pattern,
    *,
    position_bias: PositionBias | None = None,
    dropout: Draw | None = None,
    scale: float | None = None,
    whole: bool = False,
    sees_itself: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Equation 1 for each head: `(B, H, T, d)` and, if `whole`, the weights `(B, H, T, S)`.

    Keys and values are `(B, H or a divisor of it, S, d)`. `sees_itself` promises that each real
    query may see a key, and that nothing reads the heads of the others.
    """
    if not whole:
        heads = _without_the_matrix(
            queries, keys, values, pattern, position_bias, dropout, scale, sees_itself
        )
        if heads is not None:
            return heads, None

    if sees_itself:
        pattern = pattern._replace(queries=pattern.queries._replace(mask=None))
    lengths = ops.shape(queries)[2], ops.shape(keys)[2]
    mask, bias = pattern.mask(*lengths), pattern.bias
    if position_bias is not None:
        by_distance = position_bias.at(pattern.distances(*lengths))
        bias = by_distance if bias is None else ops.add(bias, by_distance)
    if pattern.bias is not None and mask is not None:  # not even NaN under the mask may count
        bias = ops.where(mask, bias, ops.zeros_like(bias))
    if sees_itself and mask is not None:  # no weights need zeroing, which saves two passes
        hidden, mask = ops.where(mask, 0.0, HIDDEN_SCORE), None
        bias = hidden if bias is None else ops.add(bias, hidden)
    options: Any = {"bias": bias, "dropout": dropout and dropout.apply, "scale": scale}
    if keys.shape[1] < queries.shape[1]:
        return _grouped(queries, keys, values, mask, **options)
    return scaled_dot_product_attention(queries, keys, values, mask, **options)


def _without_the_matrix(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    pattern: Pattern,
    bias: PositionBias | None,
    dropout: Draw | None,
    scale: float | None,
    sees_itself: bool,
) -> Tensor | None:
    """The heads, by chunks or by the backend's own kernel; or None, where neither is better."""
    has_any_distance = bias and not bias.reach and pattern.keys.positions is not None
    if queries.shape[2] == 1 or pattern.bias is not None or has_any_distance:
        return None
    lengths = ops.shape(queries)[2], ops.shape(keys)[2]

    def with_each_head() -> tuple[Tensor, Tensor, Tensor]:
        scaled = queries if scale is None else queries * (scale * queries.shape[-1] ** 0.5)
        heads = queries.shape[1]
        return scaled, _for_each_head(keys, heads), _for_each_head(values, heads)

    def chunked(kernel: Callable[..., Tensor] = in_chunks) -> Tensor:
        table = bias and _table(bias, queries.shape[1], bias.reach or sum(lengths))
        return kernel(*with_each_head(), pattern, table, dropout)

    def whole() -> Tensor:
        options: Any = {"position_bias": bias, "dropout": dropout, "scale": scale}
        options |= {"whole": True, "sees_itself": sees_itself}
        return attend_with_each_head(queries, keys, values, pattern, **options)[0]

    is_short = _is_short(*lengths, pattern.window)
    if not isinstance(is_short, bool):  # a TensorFlow graph for any length
        if not backends.is_plain_tensorflow():
            return chunked()  # XLA will know the lengths, and short ones are then one chunk
        return ops.cond(is_short, whole, lambda: chunked(backends.traced_once(in_chunks)))

    is_plain = bias is None and dropout is None and 0 not in (*queries.shape, *keys.shape)
    if is_plain and backends.fuses_attention(backends.dtype_of(queries)):
        by_token = [ops.swapaxes(x, 1, 2) for x in with_each_head()]  # (B, length, H, d)
        masked = not _needs_no_mask(pattern)
        flash = backends.has_flash_attention(by_token[0], by_token[1], masked)
        if is_short or (flash and not masked):
            return ops.swapaxes(_fused(by_token, pattern, flash), 1, 2)
    return None if is_short else chunked()


def _is_short(num_queries: Tensor, num_keys: Tensor, window: int | None) -> bool | Tensor:
    """Whether the whole matrix is the better way: a tensor, if the lengths are."""
    most = min(MOST_SCORES, max(4 * window, 256) ** 2) if window else MOST_SCORES
    if isinstance(num_queries, int) and isinstance(num_keys, int):
        return num_queries * num_keys <= most
    # The other backends have unknown lengths only while Keras looks for a shape, or exports.
    if _KNOWN_SHORT.get() or backends.name() != "tensorflow":
        return True
    return ops.cast(num_queries, "float32") * ops.cast(num_keys, "float32") <= most


def _table(bias: PositionBias, heads: int, reach: Tensor) -> Tensor:
    """Each head's bias for each distance from `-reach` to `reach`."""
    distances = ops.reshape(ops.arange(-reach, reach + 1, dtype="int32"), (1, 1, 1, -1))
    table = ops.broadcast_to(bias.at(distances), (1, heads, 1, 2 * reach + 1))[0, :, 0]
    return ops.cast(table, backends.wide_dtype(table))


def _fused(by_token: list[Tensor], pattern: Pattern, flash: bool) -> Tensor:
    """The backend's own kernel, from queries, keys and values to heads, all `(B, length, H, d)`."""
    kernel = partial(ops.dot_product_attention, *by_token, flash_attention=None if flash else False)
    if _needs_no_mask(pattern):
        return kernel(is_causal=pattern.causal)
    (rows, num_queries, _, _), num_keys = ops.shape(by_token[0]), ops.shape(by_token[1])[1]
    if (mask := pattern.mask(num_queries, num_keys)) is None:
        return kernel()
    mask = ops.broadcast_to(mask, (rows, mask.shape[1], num_queries, num_keys))
    heads = kernel(mask=mask)
    return heads * ops.cast(ops.swapaxes(ops.any(mask, -1, True), 1, 2), heads.dtype)


def _needs_no_mask(pattern: Pattern) -> bool:
    rules = pattern.queries.mask, pattern.keys.mask, pattern.keys.segments, pattern.allowed
    return all(rule is None for rule in (*rules, pattern.window, pattern.first))


def _grouped(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, bias: Tensor, **options: Any
) -> tuple[Tensor, Tensor]:
    """Grouped-query attention: heads that stand together share their keys and values.

    In decoding, a group's heads act as the queries of one head, so that the cache is not copied.
    """
    (rows, heads, length, width), groups = ops.shape(queries), keys.shape[1]
    by_key = all(x is None or tuple(x.shape[1:3]) == (1, 1) for x in (mask, bias))
    attention: Any = partial(scaled_dot_product_attention, **options)
    if not by_key:
        keys, values = _for_each_head(keys, heads), _for_each_head(values, heads)
        return attention(queries, keys, values, mask, bias=bias)
    rows = -1 if queries.shape[2] == 1 else rows
    queries = ops.reshape(queries, (rows, groups, heads // groups * length, width))
    outputs, weights = attention(queries, keys, values, mask, bias=bias)
    return (
        ops.reshape(outputs, (rows, heads, length, width)),
        ops.reshape(weights, (rows, heads, length, ops.shape(keys)[2])),
    )


def _for_each_head(x: Tensor, num_heads: int) -> Tensor:
    group = num_heads // x.shape[1]
    return x if group == 1 else ops.take(x, [head // group for head in range(num_heads)], axis=1)
