import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import ops

from keras_transformer.layers import MultiHeadAttention, attention
from keras_transformer.models import Transformer
from tests.helpers import SMALL, close, gradient, normal, scramble, tensor


@settings(max_examples=6)
@example(length=11, window=4, causal=False, positions=None)
@example(length=11, window=3, causal=True, positions="rotary")
@example(length=3, window=8, causal=False, positions="relative")
@given(
    length=st.integers(2, 13),
    window=st.integers(1, 6),
    causal=st.booleans(),
    positions=st.sampled_from([None, "rotary", "relative"]),
)
def test_outputs_and_gradients_equal_the_masked_full_matrix(length, window, causal, positions):
    x, upstream = normal(2, length, 8), tensor(normal(2, length, 8, seed=1))
    real = np.arange(length) < np.array([[length], [length // 2]])
    near = np.abs(np.subtract.outer(np.arange(length), np.arange(length))) < window
    windowed = MultiHeadAttention(2, sliding_window=window, positions=positions)
    full = MultiHeadAttention(2, positions=positions)
    for layer in (windowed, full):
        layer.build(x.shape, x.shape)
    full.set_weights(scramble(windowed).get_weights())

    def ours(x):
        return windowed(x, x, value_mask=real, use_causal_mask=causal)

    def expected(x):
        return full(x, x, value_mask=real, use_causal_mask=causal, attention_mask=near[None])

    close(ours(x), expected(x))
    close(*(gradient(lambda x, f=f: ops.sum(f(x) * upstream), x) for f in (ours, expected)))


def test_self_attention_never_scores_more_than_three_windows(monkeypatch):
    shapes, score = [], attention.scaled_scores
    monkeypatch.setattr(
        attention, "scaled_scores", lambda q, k: shapes.append(k.shape[2]) or score(q, k)
    )
    model = Transformer(20, **SMALL, sliding_window=4, positions="relative")
    model((np.full((2, 3), 5), np.full((2, 50), 6)))
    memory = model.encode(tensor(np.full((2, 3), 5, "int32")))
    state = model.initial_state(memory, 1)
    for position in range(6):
        _, state = model.decode_step(tensor(np.full((2, 1), 6, "int32")), position, memory, state)
    assert max(shapes) <= 12
    assert state[0][0].shape[2] == 4


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="inspects a TensorFlow graph")
def test_no_tensor_of_the_forward_or_backward_pass_is_quadratic():
    import tensorflow as tf

    layer = MultiHeadAttention(2, sliding_window=4)
    layer.build((1, 999, 8), (1, 999, 8))

    def step(x, real):
        return ops.grad(lambda x: ops.sum(layer(x, x, value_mask=real, use_causal_mask=True)))(x)

    specs = tf.TensorSpec((1, 999, 8)), tf.TensorSpec((1, 999), tf.bool)
    operations = tf.function(step).get_concrete_function(*specs).graph.get_operations()
    sizes = [t.shape.num_elements() or 0 for op in operations for t in op.outputs]
    assert 999 * 8 < max(sizes) < 999 * 50


def test_it_works_at_lengths_that_are_not_known_in_advance():
    inputs, layer = keras.Input((None, 8)), MultiHeadAttention(2, sliding_window=3)
    model = keras.Model(inputs, layer(inputs, inputs))
    for length in (7, 2, 10):
        x = normal(2, length, 8)
        close(model.predict_on_batch(x), layer(x, x, return_attention_scores=True)[0])
