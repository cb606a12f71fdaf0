import os

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer.layers import MultiHeadAttention, scaled_dot_product_attention
from keras_transformer.layers.dot_product import masked_softmax, scaled_scores
from tests.helpers import array, close, gradient, normal, python, scramble, softmax, tensor


def test_a_score_is_the_dot_product_over_the_root_of_the_width():
    close(scaled_scores(tensor([[1.0, 1, 1, 1]]), tensor([[1.0, 0, 1, 1]])), [[1.5]])


def test_large_scores_give_nearly_all_the_weight_to_the_largest():
    keys = np.array([[-69.92], [85.16], [94.94], [91.04], [-92.83], [77.49]], "float32")
    _, weights = scaled_dot_product_attention(np.ones((1, 1), "float32"), keys, keys)
    assert array(weights)[0, 2] == pytest.approx(0.980, abs=5e-4)
    assert array(weights)[0, 3] == pytest.approx(0.0198, abs=5e-5)


@pytest.mark.parametrize("width", [4, 1024])
def test_scaled_scores_have_unit_variance_at_any_width(width):
    scores = scaled_scores(tensor(normal(900, width)), tensor(normal(1000, width)))
    assert array(scores).var() == pytest.approx(1, abs=0.1)


def test_the_function_is_the_papers_equation():
    query, key, value = normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 6)
    mask = normal(2, 3, 5) > -1
    expected = softmax(np.where(mask, query @ key.swapaxes(1, 2) / 2, -np.inf))
    outputs, weights = scaled_dot_product_attention(query, key, value, mask)
    close(weights, expected)
    close(outputs, expected @ value)


def test_a_fully_masked_row_has_no_weight_and_a_finite_gradient():
    mask, x = np.array([[True, False, True], [False] * 3, [True] * 3]), normal(3, 4)
    outputs, weights = scaled_dot_product_attention(x, x, x, mask)
    assert not array(weights)[1].any() and not array(outputs)[1].any()
    slope = gradient(lambda x: ops.sum(scaled_dot_product_attention(x, x, x, mask)[0]), x)
    assert np.isfinite(slope).all()


def test_softmax_is_float32_for_half_precision_scores():
    weights = masked_softmax(ops.cast(tensor([[1.0, 2.0]]), "float16"))
    assert keras.backend.standardize_dtype(weights.dtype) == "float32"


@pytest.mark.parametrize(
    "call",
    [
        {},
        {"use_causal_mask": True},
        {"attention_mask": np.tile(np.arange(5) != 1, (2, 3, 1))},
        {"value_mask": np.array([[1, 1, 1, 0, 0], [1] * 5], bool)},
        {"key": normal(2, 5, 7)},
    ],
    ids=lambda call: "".join(call) or "plain",
)
@pytest.mark.parametrize("options", [{}, {"use_bias": False}, {"sliding_window": 2}], ids=str)
def test_it_equals_the_keras_layer(options, call):
    query, value = normal(2, 3, 8), normal(2, 5, 12)
    theirs = keras.layers.MultiHeadAttention(4, 6, **options)
    theirs(query, value, **call)
    ours = MultiHeadAttention.from_keras(scramble(theirs))
    outputs, weights = theirs(query, value, return_attention_scores=True, **call)
    close(ours(query, value, **call), outputs)
    close(ours(query, value, return_attention_scores=True, **call)[1], weights)


@pytest.mark.parametrize("option", [{"value_dim": 3}, {"output_shape": 5}, {"use_gate": True}])
def test_a_keras_layer_that_cannot_be_copied_is_refused_by_name(option):
    theirs = keras.layers.MultiHeadAttention(2, 4, **option)
    theirs.build((2, 3, 8), (2, 3, 8))
    with pytest.raises(ValueError, match=next(iter(option))):
        MultiHeadAttention.from_keras(theirs)


def test_symbolic_calls_return_scores():
    query, value = keras.Input((3, 8)), keras.Input((None, 12))
    outputs, weights = MultiHeadAttention(4, 2)(query, value, return_attention_scores=True)
    assert (outputs.shape, weights.shape) == ((None, 3, 8), (None, 4, 3, None))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultiHeadAttention(3)(normal(2, 5, 8), normal(2, 5, 8)), "3 heads .* 8"),
        (lambda: MultiHeadAttention(2)(normal(5, 8), normal(5, 8)), "3 axes .* has 2"),
        (lambda: MultiHeadAttention(4, num_key_value_heads=3), r"\(3\) .* \(4\)"),
        (
            lambda: MultiHeadAttention(2)(normal(2, 3, 8), normal(2, 5, 8), normal(2, 4, 8)),
            "4 keys but 5",
        ),
        (
            lambda: MultiHeadAttention(2)(
                normal(2, 3, 8), normal(2, 5, 8), attention_mask=np.ones((2, 3, 4))
            ),
            r"\(2, 3, 4\).* 5 keys",
        ),
        (lambda: scaled_dot_product_attention(normal(3, 4), normal(5, 6), normal(5, 6)), "4 .* 6"),
    ],
)
def test_a_wrong_shape_is_reported_with_both_numbers(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_scale_of_the_kernels_does_not_depend_on_the_heads():
    for heads in (1, 16):
        layer = MultiHeadAttention(heads)
        layer.build((None, None, 128), (None, None, 128))
        assert array(layer.query_dense.kernel).std() == pytest.approx(128**-0.5, rel=0.05)


def test_grouped_heads_equal_full_heads_with_repeated_keys_and_cache_less():
    x = normal(2, 5, 8)
    grouped, full = MultiHeadAttention(4, 3, num_key_value_heads=2), MultiHeadAttention(4, 3)
    grouped(x, x), full(x, x)
    for ours, theirs in zip(scramble(grouped).weights, full.weights, strict=True):
        value = array(ours)
        if value.shape != tuple(theirs.shape):
            value = value.reshape(-1, 2, 3).repeat(2, axis=1).reshape(theirs.shape)
        theirs.assign(value)
    close(grouped(x, x), full(x, x))
    _, (keys, _) = grouped.decode_step(tensor(x[:, 0]), 0, grouped.empty_cache(2))
    assert tuple(keys.shape) == (2, 2, 1, 3)


@pytest.mark.parametrize("positions", ["rotary", "relative"])
def test_scores_depend_on_distance_alone(positions):
    x = np.tile(normal(1, 1, 8), (1, 9, 1))  # the same token everywhere
    _, weights = MultiHeadAttention(2, positions=positions)(x, x, return_attention_scores=True)
    scores = np.log(array(weights)[0, 0])
    scores -= scores.diagonal()[:, None]
    close(scores[1:, 1:], scores[:-1, :-1])
    assert np.abs(scores).max() > 0.01


IN_A_GRAPH = """
import keras, numpy as np, tensorflow as tf
from keras_transformer.layers import EncoderBlock, TokenEmbedding, scaled_dot_product_attention

ids = keras.Input((None,), dtype="int32")
model = keras.Model(ids, EncoderBlock(16, 2)(TokenEmbedding(40, 8)(ids)))
for x in (np.full((2, length), 5) for length in (3, 4, 5)):
    np.testing.assert_allclose(model.predict(x, verbose=0), model(x), atol=1e-5)

def attend(x):  # the queries and the bias are later outputs of one op
    key, query, value, bias = tf.split(x, 4, axis=1)
    return scaled_dot_product_attention(query, key, value, bias=bias)[0]

x = tf.random.normal((2, 4, 3, 3))
np.testing.assert_allclose(tf.function(attend)(x), attend(x), atol=1e-5)
"""


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="oneDNN is TensorFlow's")
def test_a_graph_is_right_where_tensorflow_rewrites_it_for_onednn():
    python(IN_A_GRAPH, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"})
