"""Masks as people write them, and masks that Keras drops."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer import layers
from tests.helpers import array, close, normal, scramble, tensor

X = normal(2, 5, 8)
REAL = np.array([[1, 1, 1, 0, 0], [1] * 5], bool)
SHORT, PADDED = np.array([[5, 6, 7]]), np.array([[5, 6, 7, 0, 0]])
ATTENTIONS = {
    "attention": lambda x: layers.MultiHeadAttention(2)(x, x),
    "encoder block": lambda x: layers.EncoderBlock(6, 2)(x),
    "memory": lambda x: layers.DecoderBlock(6, 2)(x[:, :3], x, mask=False),
    "encoder": lambda x: layers.Encoder(1, 6, 2)(x),
    "bahdanau": lambda x: layers.BahdanauAttention(4)(x[:, :3], x)[0],
}


@pytest.mark.parametrize("mask", [REAL * np.arange(5, 10), REAL * np.uint8(255), REAL * 1.0])
def test_all_but_zero_is_true(mask):
    for block in (layers.EncoderBlock(6, 2), layers.Decoder(1, 6, 2, positions="sinusoidal")):
        close(block(X, mask=mask), block(X, mask=REAL))
    attention = layers.LuongAttention()
    close(attention(X, X, value_mask=mask)[0], attention(X, X, value_mask=REAL)[0])


@pytest.mark.parametrize("hidden", [-np.inf, -1e9])
def test_an_additive_mask_is_refused(hidden):
    additive = np.triu(np.full((5, 5), hidden, "float32"), 1)
    with pytest.raises(ValueError, match="additive"):
        layers.EncoderBlock(6, 2)(X, attention_mask=additive)
    with pytest.raises(ValueError, match="additive"):
        layers.scaled_dot_product_attention(X, X, X, additive)


@pytest.mark.parametrize("mask", [False, np.ones((1, 5), bool)])
def test_a_mask_that_is_passed_replaces_the_one_that_the_input_carries(mask):
    x, memory = layers.TokenEmbedding(9, 8)(PADDED[:, ::-1].copy()), normal(1, 2, 8)
    for layer in (layers.DecoderBlock(6, 2), layers.Decoder(1, 6, 2, normalize_first=True)):
        close(layer(x, memory, mask=mask), layer(array(x), memory))


def test_segment_zero_is_a_segment_like_any_other():
    stack, x = layers.Encoder(1, 6, 2, positions="sinusoidal"), normal(1, 6, 8)
    together = stack(x, segment_ids=np.array([[0, 0, 0, 1, 1, 1]]))
    close(together, ops.concatenate([stack(x[:, :3]), stack(x[:, 3:])], 1))


def test_a_gap_in_a_row_keeps_its_place():
    encoded = layers.PositionalEncoding()(np.zeros((1, 5, 4)), mask=np.array([[0, 1, 0, 1, 1]]))
    plain = array(layers.PositionalEncoding()(np.zeros((1, 4, 4))))
    close(array(encoded)[:, [1, 3, 4]], plain[:, [0, 2, 3]])


@pytest.mark.parametrize("normalize_first", [False, True])
def test_batch_norm_lets_no_later_token_move_an_earlier_one(normalize_first):
    decoder = layers.Decoder(1, 6, 2, normalization="batch", normalize_first=normalize_first)
    x = normal(6, 5, 8)
    changed = np.where(np.arange(5)[:, None] == 4, 9.0, x).astype("float32")
    close(decoder(changed, training=True)[:, :4], decoder(x, training=True)[:, :4])


def test_either_block_takes_either_direction():
    encoder, decoder = layers.EncoderBlock(6, 2), layers.DecoderBlock(6, 2)
    causal, plain = encoder(X, use_causal_mask=True), encoder(X)
    decoder.build(X.shape)
    decoder.set_weights(encoder.get_weights())
    close(decoder(X), causal)
    close(decoder(X, use_causal_mask=False), plain)


def test_rotary_positions_may_be_timestamps():
    block = layers.EncoderBlock(6, 2, positions="rotary")
    close(block(X, positions=np.tile(np.arange(5) + 1_700_000_000, (2, 1))), block(X))
    assert not np.allclose(
        array(block(X, positions=np.arange(5) * 0.5)), array(block(X)), atol=1e-3
    )


@pytest.mark.filterwarnings("ignore:.*[Mm]ask")
@pytest.mark.parametrize("attend", ATTENTIONS.values(), ids=ATTENTIONS)
@pytest.mark.parametrize(
    "lose",
    [
        lambda x, ids: x * 2.0,
        lambda x, ids: keras.layers.Add()([x, keras.layers.Embedding(9, 8)(ids)]),
        lambda x, ids: keras.layers.LSTM(8, return_sequences=True)(x),
    ],
    ids=["scale", "add", "lstm"],
)
def test_a_mask_that_keras_drops_is_found_again(lose, attend):
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, attend(lose(layers.TokenEmbedding(9, 8)(ids), ids)))
    close(model(PADDED)[:, :3], model(SHORT))


@pytest.mark.filterwarnings("ignore:.*[Mm]ask")
def test_a_mask_that_cannot_be_found_again_is_asked_for(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Conv1D(8, 2, padding="causal")(layers.TokenEmbedding(9, 8)(ids))
    with pytest.raises(ValueError, match="mask=False"):
        layers.EncoderBlock(6, 2)(x)
    layers.EncoderBlock(6, 2)(layers.EncoderBlock(6, 2)(x, mask=False))
    x = layers.EncoderBlock(6, 2)(x, mask=ops.not_equal(ids, 0))
    keras.Model(ids, layers.EncoderBlock(6, 2)(x)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    close(model(PADDED)[:, :3], model(SHORT))


@pytest.mark.parametrize(
    "options", [{"positions": "rotary"}, {"positions": "relative"}, {"sliding_window": 2}]
)
def test_a_sequence_may_be_empty(options):
    assert tuple(layers.DecoderBlock(6, 2, **options)(normal(2, 0, 8)).shape) == (2, 0, 8)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="elsewhere Keras narrows it")
def test_float64_keeps_its_precision():
    layer = layers.MultiHeadAttention(2, positions="relative", dtype="float64")
    x = tensor(X.astype("float64") + 1e-9)
    _, weights = scramble(layer)(x, x, return_attention_scores=True)
    close(ops.sum(weights, -1), np.ones((2, 2, 5)), 1e-13)


def test_ids_and_positions_past_their_tables_are_refused():
    embedding, positions = layers.TokenEmbedding(9, 8), layers.PositionalEncoding(learned_length=4)
    with pytest.raises(ValueError, match="outside 0 to 8"):
        embedding(np.array([[9]]))
    with pytest.raises(ValueError, match="only 4 are learned"):
        positions(X)
    compiled = keras.Sequential([embedding, positions, layers.EncoderBlock(6, 2)])
    compiled(SHORT)  # or JAX would build it on the bad ids, uncompiled
    compiled.compile(jit_compile=keras.backend.backend() != "torch")
    if compiled.jit_compile:  # XLA drops the error, so the result is not a number
        for ids in ([[5, 9]], [[5] * 5]):
            assert np.isnan(compiled.predict_on_batch(np.array(ids))).any()
        assert np.isfinite(compiled.predict_on_batch(np.array([[0, 0, 5, 5, 5, 5, 0]]))).all()
