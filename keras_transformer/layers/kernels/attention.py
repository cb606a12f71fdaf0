"""Three ways to compute one function, `scaled_dot_product_attention`, and the choice of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from keras import ops

from keras_transformer import backends
from keras_transformer._common import Tensor
from keras_transformer.layers.dot_product import scaled_dot_product_attention
from keras_transformer.layers.kernels.chunks import in_chunks
from keras_transformer.layers.kernels.dropout import Draw
from keras_transformer.layers.masks import Pattern
from keras_transformer.layers.positions import bias_at

MOST_SCORES = 1024 * 1024  # a head's matrix is built whole up to this size
_KNOWN_SHORT = ContextVar("known_short", default=False)


@contextmanager
def whole_matrices() -> Iterator[None]:
    """Promise short inputs, so that a graph for any length is traced without the chunks."""
    token = _KNOWN_SHORT.set(True)
    try:
        yield
    finally:
        _KNOWN_SHORT.reset(token)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    pattern: Pattern,
    *,
    bias_table: Tensor | None = None,
    dropout: Draw | None = None,
    with_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The heads `(B, H, T, d)` and, if asked for, the weights `(B, H, T, S)`.

    Keys and values are `(B, H or a divisor of it, S, d)`. `bias_table` is a `RelativeBias`'s.
    """
    keys, values = (_for_each_head(x, queries.shape[1]) for x in (keys, values))
    lengths = ops.shape(queries)[2], ops.shape(keys)[2]

    def whole() -> tuple[Tensor, Tensor]:
        bias = None if bias_table is None else bias_at(bias_table, pattern.distances(*lengths))
        mask = pattern.mask(*lengths)
        drop = None if dropout is None else dropout.apply
        return scaled_dot_product_attention(queries, keys, values, mask, bias=bias, dropout=drop)

    def chunked() -> Tensor:
        return in_chunks(queries, keys, values, pattern, bias_table, dropout)

    if with_weights or queries.shape[2] == 1:
        return whole()
    is_short = _is_short(*lengths, pattern.window)
    if not isinstance(is_short, bool):  # a TensorFlow graph for any length
        if backends.is_plain_tensorflow():
            return ops.cond(is_short, lambda: whole()[0], chunked), None
        return chunked(), None  # XLA will know the lengths, and short ones are then one chunk

    is_plain = bias_table is None and dropout is None and 0 not in (*queries.shape, *keys.shape)
    if is_plain and backends.fuses_attention(backends.dtype_of(queries)):
        by_token = [ops.swapaxes(x, 1, 2) for x in (queries, keys, values)]  # (B, length, H, d)
        masked = not _needs_no_mask(pattern)
        flash = backends.has_flash_attention(by_token[0], by_token[1], masked)
        if is_short or (flash and not masked):
            return ops.swapaxes(_fused(by_token, pattern, flash), 1, 2), None
    return (whole()[0] if is_short else chunked()), None


def _is_short(num_queries: Tensor, num_keys: Tensor, window: int | None) -> bool | Tensor:
    """Whether the whole matrix is the better way: a tensor, if the lengths are."""
    most = min(MOST_SCORES, max(4 * window, 256) ** 2) if window else MOST_SCORES
    if isinstance(num_queries, int) and isinstance(num_keys, int):
        return num_queries * num_keys <= most
    # The other backends have unknown lengths only while Keras looks for a shape, or exports.
    if _KNOWN_SHORT.get() or backends.name() != "tensorflow":
        return True
    return ops.cast(num_queries, "float32") * ops.cast(num_keys, "float32") <= most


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


def _for_each_head(x: Tensor, num_heads: int) -> Tensor:
    """Grouped-query attention: heads that stand together share their keys and values."""
    group = num_heads // x.shape[1]
    return x if group == 1 else ops.take(x, [head // group for head in range(num_heads)], axis=1)
