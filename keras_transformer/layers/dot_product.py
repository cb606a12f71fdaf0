"""Equation 1 of the paper: softmax(Q K^T / sqrt(d_k)) V."""

from collections.abc import Callable

from keras import ops

from keras_transformer.layers.masks import as_mask, refuse_additive
from keras_transformer.support.backends import dtype_of, matmul_transposed, wide_dtype
from keras_transformer.support.common import Tensor

# Finite, so that a row with nothing to attend to gives no NaN, forwards or backwards.
HIDDEN_SCORE = -1e30


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    dropout: Callable[[Tensor], Tensor] | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Average the values, weighted by how well their keys match each query.

    Args:
        query: `(..., T, D)`.
        key: `(..., S, D)`.
        value: `(..., S, any width)`.
        mask: Broadcastable to `(..., T, S)`, True where a query may see a key.
        bias: Added to the scores.
        dropout: A function to apply to the weights, before they meet the values.
        scale: The factor of the scores, in place of `1 / sqrt(D)`.

    Returns:
        The outputs `(..., T, width)` and the weights `(..., T, S)`. A query that may see no key
        gets zeros in both.

    >>> query, key, value = ops.ones((1, 4)), ops.ones((2, 4)), ops.array([[1.0], [3.0]])
    >>> outputs, weights = scaled_dot_product_attention(query, key, value)
    >>> float(outputs[0, 0])
    2.0
    """
    query, key, value = map(_as_floats, (query, key, value))
    if query.shape[-1] != key.shape[-1]:
        raise ValueError(f"Queries have width {query.shape[-1]} but keys have {key.shape[-1]}.")
    check_same_length(key.shape[-2], value.shape[-2])
    value = refuse_additive(value, mask=mask)

    scores = scaled_scores(query, key, bias, scale)
    weights = ops.cast(masked_softmax(scores, as_mask(mask)), value.dtype)
    return ops.matmul(dropout(weights) if dropout else weights, value), weights


def scaled_scores(
    query: Tensor, key: Tensor, bias: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """Q K^T / sqrt(d_k), of shape `(..., T, S)`, in float32 or wider."""
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    # Scaling the queries, not the product, keeps the product within float16's range. The factor is
    # a vector, because for oneDNN TensorFlow fuses a scalar into the product, with wrong operands.
    if scale != 1:
        query = query * ops.full(query.shape[-1:], scale, query.dtype)
    scores = matmul_transposed(query, key)
    scores = ops.cast(scores, wide_dtype(scores))
    return scores if bias is None else scores + ops.cast(bias, scores.dtype)


def masked_softmax(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """A softmax over the last axis, in float32 or wider, with no weight where `mask` is False."""
    scores = ops.cast(scores, wide_dtype(scores))
    if mask is None:
        return _softmax(scores)
    visible = ops.cast(mask, scores.dtype)
    return _softmax(scores + (1.0 - visible) * HIDDEN_SCORE) * visible


def _softmax(scores: Tensor) -> Tensor:
    # Keras warns of a softmax over one score, but a first decoding step has only one key.
    return ops.exp(scores - scores) if scores.shape[-1] == 1 else ops.softmax(scores)


def _as_floats(x: Tensor) -> Tensor:
    x = ops.convert_to_tensor(x)
    return x if "float" in dtype_of(x) else ops.cast(x, "float32")


def check_same_length(keys: int | None, values: int | None) -> None:
    if None not in (keys, values) and keys != values:
        raise ValueError(f"There are {keys} keys but {values} values; each key needs one value.")
