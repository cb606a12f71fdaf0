import itertools

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer.layers import (
    DecoderBlock,
    EncoderBlock,
    FeedForward,
    PositionalEncoding,
    TokenEmbedding,
)
from keras_transformer.layers.context import Context
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.layout import Layout
from keras_transformer.layers.masks import Pattern
from keras_transformer.layers.normalization import Residual, make_norm
from tests.helpers import array, close, normal, scramble, tensor

SHORT, PADDED = np.array([[5, 6, 7]]), np.array([[5, 6, 7, 0, 0]])


def test_the_input_and_the_sublayers_output_add_up_before_the_norm():
    class Spy(keras.layers.Layer):
        def call(self, x, mask=None):
            return x

    residual = Residual(Spy(), dropout=0.0, normalize_first=False)
    x, output = tensor([[[1.0, -4.0]]]), tensor([[[2.0, 3.0]]])
    close(residual.after(x[0], output[0], Context(Layout(1, 1), Pattern())), [[3, -1]])


@pytest.mark.parametrize("block", [EncoderBlock, DecoderBlock])
def test_padding_is_ignored_in_a_sequential_model(block):
    model = keras.Sequential(
        [TokenEmbedding(9, 8), PositionalEncoding(), block(12, 2), FeedForward(6), block(12, 2)]
    )
    model.add(keras.layers.GlobalAveragePooling1D())
    close(model(PADDED), model(SHORT))


@pytest.mark.parametrize("with_attention_mask", [False, True])
def test_padding_is_ignored_in_a_functional_model(with_attention_mask):
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    everything = keras.Input((1, 1), dtype="bool")
    masks = {"attention_mask": everything} if with_attention_mask else {}
    memory, x = TokenEmbedding(9, 12)(source), TokenEmbedding(9, 8)(target)
    for _ in range(2):
        memory = EncoderBlock(6, 2)(memory, **masks)
    for _ in range(2):
        x = DecoderBlock(6, 2)(x, memory, **masks)
    outputs = keras.layers.GlobalAveragePooling1D()(x)
    model = keras.Model([source, target, everything], [outputs, everything])
    true = np.ones((1, 1, 1), bool)
    close(model([PADDED, PADDED, true])[0], model([SHORT, SHORT, true])[0])


def test_a_block_leaves_the_mask_on_its_input_for_the_next_user():
    embedding, first, second = TokenEmbedding(9, 8), EncoderBlock(6, 2), EncoderBlock(6, 2)
    x = embedding(PADDED)
    first(x)
    close(second(x)[:, :3], second(embedding(SHORT)))


def test_cross_attention_takes_another_length_and_width_and_the_sources_padding():
    real = np.array([[1, 1, 1, 0, 0], [1] * 5], bool)
    outputs, own, cross = DecoderBlock(6, 4)(
        normal(2, 3, 8), normal(2, 5, 12), memory_mask=real, return_attention_scores=True
    )
    assert [tuple(x.shape) for x in (outputs, own, cross)] == [
        (2, 3, 8),
        (2, 4, 3, 3),
        (2, 4, 3, 5),
    ]
    assert not array(cross)[0, ..., 3:].any() and array(cross)[1].all()


def test_a_decoder_only_block_decodes_from_its_cache():
    x, block = normal(2, 4, 8), DecoderBlock(6, 2)
    block.build(x.shape)
    expected, cache = array(scramble(block)(x)), block.empty_cache(2)
    for position in range(4):
        outputs, cache = block.decode_step(tensor(x[:, position]), position, cache)
        close(outputs, expected[:, position])
    with pytest.raises(ValueError, match="built without `memory`"):
        block(x, x)


@pytest.mark.parametrize("seed", [None, 7])
def test_no_two_kernels_start_equal(seed):
    block = DecoderBlock(8, 2, kernel_initializer=keras.initializers.GlorotUniform(seed=seed))
    block.build((None, None, 8), (None, None, 8))
    kernels = [array(weight) for weight in block.weights if len(weight.shape) == 2]
    assert len(kernels) == 10
    assert not any(np.allclose(a, b) for a, b in itertools.combinations(kernels, 2))


def test_a_second_width_is_reported_with_both_numbers():
    block = EncoderBlock(6, 2)
    block(normal(2, 3, 8))
    with pytest.raises(ValueError, match=r"(?s)8.*12"):
        block(normal(2, 3, 12))


@pytest.mark.parametrize(
    ("kind", "groups", "center"), [("layer", 1, True), ("group", 2, True), ("rms", 1, False)]
)
def test_token_norms_follow_their_equations(kind, groups, center):
    x = normal(2, 3, 8)
    parts = x.reshape(2, 3, groups, -1)
    parts = parts - parts.mean(-1, keepdims=True) * center
    expected = parts / np.sqrt((parts**2).mean(-1, keepdims=True) + 0.01)
    norm = make_norm(kind, 0.01, groups)
    close(norm(x), expected.reshape(x.shape))


@pytest.mark.parametrize("normalize_first", [False, True])
@pytest.mark.parametrize("normalization", ["layer", "batch", "group", "rms"])
def test_padding_never_enters_the_statistics(normalization, normalize_first):
    block = EncoderBlock(6, 2, normalization=normalization, normalize_first=normalize_first)
    x = normal(2, 3, 8)
    padded, real = np.concatenate([x, 50 + normal(2, 2, 8)], 1), np.tile(np.arange(5) < 3, (2, 1))
    close(block(padded, mask=real, training=True)[:, :3], block(x, training=True), 1e-4)


def test_gated_feed_forward_follows_its_equation():
    x, layer = normal(2, 3, 4), FeedForward(6, activation="swiglu", use_bias=False)
    outputs = layer(x)
    expand, gated, contract = layer.get_weights()
    close(outputs, (x @ expand / (1 + np.exp(-x @ expand)) * (x @ gated)) @ contract)


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    layer, ones = Dropout(0.3), ops.ones((400, 256))
    first, second = (array(layer(ones, training=True)) for _ in range(2))
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    other_layer = array(Dropout(0.3)(ones, training=True))
    for other in (second, other_layer, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
