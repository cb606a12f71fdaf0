import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer.layers import PositionalEncoding, TokenEmbedding
from tests.helpers import array, close, normal


def test_embeddings_are_scaled_and_also_give_the_logits():
    layer, vectors = TokenEmbedding(9, 16), normal(2, 3, 16)
    embedded, table = layer(np.array([[5, 0]])), array(layer.embeddings)
    close(embedded, 4 * table[None, [5, 0]])
    close(layer.logits(ops.convert_to_tensor(vectors)), vectors @ table.T)
    assert array(layer.compute_mask(np.array([[5, 0]]))).tolist() == [[True, False]]


def test_half_precision_does_not_round_ids_that_arrive_as_floats():
    layer = TokenEmbedding(3000, 4, dtype="mixed_bfloat16")
    close(
        *(
            ops.cast(layer(np.array([[2049, 257]], kind)), "float32")
            for kind in ("float32", "int32")
        )
    )


def test_an_odd_width_ends_with_a_sine():
    close(PositionalEncoding()(np.zeros((1, 2, 3), "float32"))[0, 1], [0.84147, 0.54030, 0.00215])


def test_positions_go_far_past_the_length_that_the_layer_was_built_on():
    layer = PositionalEncoding()
    layer(np.zeros((1, 10, 4), "float32"))
    expected = [np.sin(5000), np.cos(5000), np.sin(50), np.cos(50)]
    close(layer(np.zeros((1, 5001, 4), "float32"))[0, 5000], expected, 1e-4)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_angles_are_exact_under_half_precision(policy):
    encoded = array(
        ops.cast(PositionalEncoding(dtype=policy)(np.zeros((1, 2050, 4), "float32")), "float32")
    )
    close(encoded[0, [2049, 257], 0], [0.630, -0.573], 3e-3)


def test_learned_positions_refuse_a_longer_input():
    with pytest.raises(ValueError, match="5 positions, but only 4"):
        PositionalEncoding(learned_length=4)(normal(1, 5, 8))


def test_adam_takes_one_gradient_for_an_id_that_stands_twice():
    embedding = TokenEmbedding(4, 1, scale=False)
    model = keras.Sequential([embedding, keras.layers.GlobalAveragePooling1D()])
    model.compile(keras.optimizers.Adam(0.1), "mean_absolute_error", jit_compile=False)
    ids = np.array([[2, 2, 3]])
    model(ids)
    before = array(embedding.embeddings).copy()
    model.train_on_batch(ids, np.array([[100.0]]))
    close(array(embedding.embeddings) - before, [[0], [0], [0.1], [0.1]], 1e-4)  # the first step
