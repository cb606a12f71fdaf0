import numpy as np
import pytest

from keras_transformer.layers import BahdanauAttention, LuongAttention, TokenEmbedding
from tests.helpers import array, close, normal, scramble, softmax

STATES, REAL = normal(2, 5, 6), np.array([[1, 1, 1, 0, 0], [1] * 5], bool)


def check(layer, query, score):
    """Compare with `score(s, h)` taken one pair of vectors at a time."""
    layer(query, STATES)
    context, weights = scramble(layer)(query, STATES, value_mask=REAL)
    scores = np.array([[score(s, h) for h in row] for s, row in zip(query, STATES, strict=True)])
    expected = softmax(np.where(REAL, scores, -np.inf))
    close(weights, expected)
    close(context, np.einsum("bs,bsd->bd", expected, STATES))
    close(layer(np.stack([query] * 3, 1), STATES, value_mask=REAL)[1][:, 2], expected)


def test_bahdanau_is_its_equation():
    layer = BahdanauAttention(7)

    def score(s, h):
        v, w, u = map(array, (layer.score_vector, layer.query_dense.kernel, layer.key_dense.kernel))
        return v @ np.tanh(s @ w + h @ u)

    check(layer, normal(2, 4), score)


def test_luong_dot_is_its_equation():
    check(LuongAttention("dot"), normal(2, 6), np.dot)


def test_luong_general_is_its_equation():
    layer = LuongAttention("general")
    check(layer, normal(2, 4), lambda s, h: s @ array(layer.key_dense.kernel).T @ h)


def test_luong_concat_is_its_equation():
    layer = LuongAttention("concat")

    def score(s, h):
        w = np.concatenate([array(layer.query_dense.kernel), array(layer.key_dense.kernel)])
        return array(layer.score_vector) @ np.tanh(np.concatenate([s, h]) @ w)

    check(layer, normal(2, 4), score)


def test_an_embeddings_mask_arrives_by_itself():
    _, weights = BahdanauAttention(3)(normal(1, 4), TokenEmbedding(9, 6)(np.array([[5, 6, 0]])))
    assert (array(weights) > 0).tolist() == [[True, True, False]]


def test_dot_reports_unequal_widths():
    with pytest.raises(ValueError, match=r"4 and the value 6"):
        LuongAttention("dot")(normal(2, 4), STATES)
