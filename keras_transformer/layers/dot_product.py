"""Equation 1 of the paper: softmax(Q K^T / sqrt(d_k)) V."""

from keras import ops

from keras_transformer._common import Tensor

# Finite, so that a row with nothing to attend to gives no NaN, forwards or backwards.
_HIDDEN_SCORE = -1e30


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Average the values, weighted by how well their keys match each query.

    Args:
        query: `(..., T, D)`.
        key: `(..., S, D)`.
        value: `(..., S, any width)`.
        mask: Boolean, broadcastable to `(..., T, S)`, True where a query may see a key.

    Returns:
        The outputs `(..., T, width)` and the weights `(..., T, S)`. A query that may see no key
        gets zeros in both.

    >>> query, key, value = ops.ones((1, 4)), ops.ones((2, 4)), ops.array([[1.0], [3.0]])
    >>> outputs, weights = scaled_dot_product_attention(query, key, value)
    >>> float(outputs[0, 0])
    2.0
    """
    query, key, value = map(ops.convert_to_tensor, (query, key, value))
    if query.shape[-1] != key.shape[-1]:
        raise ValueError(f"Queries have width {query.shape[-1]} but keys have {key.shape[-1]}.")
    check_same_length(key.shape[-2], value.shape[-2])
    weights = masked_softmax(scaled_scores(query, key), mask)
    if "float" not in str(value.dtype):
        value = ops.cast(value, weights.dtype)
    weights = ops.cast(weights, value.dtype)
    return ops.matmul(weights, value), weights


def scaled_scores(query: Tensor, key: Tensor) -> Tensor:
    """Q K^T / sqrt(d_k), of shape `(..., T, S)`."""
    # Scaling the queries, not the product, keeps the product within float16's range.
    query = ops.multiply(query, query.shape[-1] ** -0.5)
    return ops.matmul(query, ops.swapaxes(key, -1, -2))


def masked_softmax(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """A float32 softmax over the last axis that gives no weight where `mask` is False."""
    scores = ops.cast(scores, "float32")
    if mask is None:
        return _softmax(scores)
    visible = ops.cast(mask, "float32")
    return _softmax(scores + (1.0 - visible) * _HIDDEN_SCORE) * visible


def _softmax(scores: Tensor) -> Tensor:
    # Keras warns of a softmax over one score, but a first decoding step has only one key.
    return ops.exp(scores - scores) if scores.shape[-1] == 1 else ops.softmax(scores)


def check_same_length(keys: int | None, values: int | None) -> None:
    if None not in (keys, values) and keys != values:
        raise ValueError(f"There are {keys} keys but {values} values; each key needs one value.")
