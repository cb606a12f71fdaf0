"""Attention in chunks, and in a window, against the whole matrix."""

import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import ops

from keras_transformer.layers import MultiHeadAttention
from keras_transformer.layers.kernels import attention, chunks
from tests.helpers import array, close, gradient, normal, scramble, tensor

on_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="is about TensorFlow's graphs"
)


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "MOST_SCORES", 16)
        patch.setattr(chunks, "CHUNK_SIZE", 4)
        yield


def built(**options):
    layer = MultiHeadAttention(2, kernel_initializer="zeros", **options)
    layer.build((None, None, 8), (None, None, 8))
    if layer.relative_bias:
        layer.relative_bias.embeddings.assign(normal(32, 2))
    return scramble(layer, 0.3)


@settings(max_examples=3)
@example(length=11, window=None, causal=True, positions="rotary", packed=False)
@example(length=9, window=3, causal=False, positions="relative", packed=True)
@given(
    length=st.integers(5, 13),
    window=st.none() | st.integers(1, 6),
    causal=st.booleans(),
    positions=st.sampled_from([None, "rotary", "relative"]),
    packed=st.booleans(),
)
def test_outputs_and_gradients_equal_the_whole_matrix(length, window, causal, positions, packed):
    x, upstream = normal(3, length, 8), tensor(normal(3, length, 8, seed=1))
    places = np.arange(length)
    rules = {
        "value_mask": np.stack([places >= 0, places < length // 2, places >= 5]),
        "segment_ids": np.tile(places // 6, (3, 1)) if packed else None,
        "use_causal_mask": causal,
    }
    near = np.abs(np.subtract.outer(places, places)) < (window or length)
    layer = built(sliding_window=window, positions=positions, num_key_value_heads=1)
    full = built(positions=positions, num_key_value_heads=1)

    def ours(x):
        return layer(x, x, **rules)

    def expected(x):
        return full(x, x, **rules, attention_mask=near[None], return_attention_scores=True)[0]

    close(ours(x), expected(x))
    close(*(gradient(lambda x, f=f: ops.sum(f(x) * upstream), x) for f in (ours, expected)))


def test_cross_attention_takes_any_mask():
    x, memory, layer = normal(3, 7, 8), normal(3, 10, 8, seed=1), built()
    allowed = normal(3, 7, 10) > 0
    expected, _ = layer(x, memory, attention_mask=allowed, return_attention_scores=True)
    close(layer(x, memory, attention_mask=allowed), expected)


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fit_makes_the_same_update_at_lengths_not_known_in_advance(jit_compile):
    def updated(with_scores):
        inputs, layer = keras.Input((None, 8)), built(positions="relative")
        y = layer(inputs, inputs, use_causal_mask=True, return_attention_scores=with_scores)
        model = keras.Model(inputs, y[0] if with_scores else y)
        model.compile("sgd", "mse", jit_compile=jit_compile and keras.backend.backend() != "torch")
        batches = [(normal(3, length, 8), normal(3, length, 8, seed=1)) for length in (9, 3)]
        model.fit((batch for batch in batches), steps_per_epoch=2, verbose=0, shuffle=False)
        return model.get_weights()

    for ours, expected in zip(updated(False), updated(True), strict=True):
        close(ours, expected)


def test_the_backward_pass_drops_the_weights_that_the_forward_pass_dropped():
    x, values, layer = normal(1, 9, 8), normal(1, 9, 8, seed=1), built(dropout=0.5, use_bias=False)
    state = array(layer.dropout.seed_generator.state)

    def total(values):
        layer.dropout.seed_generator.state.assign(state)
        return ops.sum(layer(x, values, x, training=True))

    # The outputs are linear in the values, so the gradient gives them back.
    close((gradient(total, values) * values).sum(), total(values), 1e-4)
    assert abs(array(total(values)) - array(layer(x, values, x)).sum()) > 1e-2


def traced_gradient(layer, length):
    import tensorflow as tf

    def step(x, real):
        return ops.grad(lambda x: ops.sum(layer(x, x, value_mask=real, use_causal_mask=True)))(x)

    specs = tf.TensorSpec((1, length, 8)), tf.TensorSpec((1, length), tf.bool)
    return tf.function(step).get_concrete_function(*specs)


def operations(function):
    graphs = [function.graph, *(inner.graph for inner in function.graph._functions.values())]
    return [op for graph in graphs for op in graph.get_operations()]


@on_tensorflow
@pytest.mark.parametrize("window", [None, 4])
def test_no_tensor_of_the_forward_or_backward_pass_is_quadratic(window):
    step = traced_gradient(built(sliding_window=window), 999)
    tensors = [t for op in operations(step) for t in op.outputs]
    assert 999 * 8 < max(t.shape.num_elements() or 0 for t in tensors) < 999 * 50


@on_tensorflow
def test_no_tile_copies_the_whole_sequence():
    """A scatter would, on a CPU, and a window's time would then be quadratic."""
    kinds = {op.type for op in operations(traced_gradient(built(sliding_window=4), 999))}
    assert "TensorListSetItem" in kinds
    assert not any("Scatter" in kind for kind in kinds)


@on_tensorflow
def test_a_graph_that_was_traced_without_xla_can_be_compiled_later():
    import tensorflow as tf

    layer, x, real = built(), tensor(normal(1, 9, 8)), tensor(np.arange(9)[None] < 7)
    expected = gradient(lambda x: ops.sum(layer(x, x, value_mask=real, use_causal_mask=True)), x)
    step = traced_gradient(layer, 9)
    close(step(x, real), expected)
    close(tf.function(lambda x: step(x, real), jit_compile=True)(x), expected)


def test_a_growing_cache_keeps_only_the_window():
    layer = built(sliding_window=4)
    cache = layer.empty_cache(3)
    for position in range(6):
        _, cache = layer.decode_step(tensor(normal(3, 8)), position, cache)
    assert cache.keys.shape[2] == 4
