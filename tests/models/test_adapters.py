import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_transformer import attention_scores
from keras_transformer.layers import (
    BahdanauAttention,
    DecoderBlock,
    EncoderBlock,
    PositionalEncoding,
    TokenEmbedding,
)
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.models.adapters import adapt
from keras_transformer.models.adapters.cached import CachedDecoder
from keras_transformer.models.adapters.full_pass import FullPass
from keras_transformer.models.protocol import Live
from tests.helpers import SMALL, array, close, normal, tensor
from tests.models import own, wired
from tests.models.own import SIZE, WIDTH

SOURCE = np.array([[4, 9, 3, 0, 0, 0], [5, 6, 4, 7, 1, 3]], "int32")
TARGET = np.array([[2, 5, 6], [2, 8, 8], [2, 7, 4], [2, 10, 1]], "int32")  # two beams each


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "parts"),
    [
        (0, ["block", "attention", "cross", "dense"]),
        (1, ["nested", "luong", "arithmetic", "feed-forward"]),
        (2, ["shared", "summary", "causal encoder"]),
        (3, ["stack", "no memory"]),
    ],
    ids=str,
)
def test_cached_steps_give_the_full_pass(seed, parts):
    model, _ = wired.wired(seed, SIZE, parts)
    adapter = adapt(model)
    assert adapter.has_cache and adapter.vocabulary_size == SIZE
    expected = [wired.log_probabilities(model, SOURCE[i // 2], t) for i, t in enumerate(TARGET)]
    memory = adapter.encode(tensor(SOURCE))
    cache, live = (
        adapter.empty_cache(memory, 4, None),
        Live(ops.arange(4), tensor([[0, 1], [2, 3]])),
    )
    for position in range(3):
        logits, cache = adapter.step(
            tensor(TARGET[:, position, None]), position, memory, cache, (), live
        )
        close(ops.log_softmax(logits), np.stack(expected)[:, position], 1e-4)


MIXES = {
    "far convolution": lambda x: layers.Conv1D(8, 2, padding="causal", dilation_rate=40)(x),
    "a lambda": lambda x: layers.Lambda(lambda x: ops.cumsum(x, axis=1), (8, 8))(x),
    "a table of positions": lambda x: x + normal(8, 8),
    "a mean of all tokens": lambda x: x - ops.mean(x, axis=1, keepdims=True),
    "a norm over tokens": lambda x: layers.LayerNormalization(axis=[1, 2])(x),
    "the first token": lambda x: x + x[:, :1],
    "every other token": lambda x: layers.Conv1D(8, 1, strides=2)(x),
    "a block that sees the future": lambda x: EncoderBlock(8, 2)(x),
    "a mask of its own": lambda x: DecoderBlock(8, 2)(x, attention_mask=tensor(np.eye(8) > 0)),
    "Keras's self-attention": lambda x: layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
    "dropout that stays on": lambda x: layers.Dropout(0.1)(x, training=True),
}
PER_TOKEN = {
    "a gate": lambda x: x[..., :4] * ops.sigmoid(x[:, :, 4:]),
    "a norm by hand": lambda x: x / ops.sqrt(ops.mean(ops.square(x), axis=-1, keepdims=True)),
    "a pointwise convolution": lambda x: layers.Concatenate()([x, layers.Conv1D(8, 1)(x)]),
    "halves": lambda x: layers.Multiply()(ops.split(x, 2, axis=-1)),
}


@pytest.mark.parametrize("name", MIXES | PER_TOKEN)
def test_only_calls_that_treat_each_token_alone_get_a_cache(name):
    ids = own.ids_input(8)  # as many tokens as channels, so that no shape tells
    x = (MIXES | PER_TOKEN)[name](layers.Embedding(SIZE, 8)(ids))
    full_pass = FullPass(keras.Model(ids, layers.Dense(SIZE)(x)), "target", None, True, 8, 0)
    assert (CachedDecoder.of(full_pass) is not None) == (name in PER_TOKEN)


@pytest.mark.slow
def test_a_start_id_that_is_masked_as_padding_gets_no_cache():
    assert not adapt(own.functional(), start_id=0).has_cache


@pytest.mark.slow
@pytest.mark.parametrize("length", [None, 6])
def test_an_adapter_finds_the_cross_attention(length):
    inputs = own.ids_input(length), own.ids_input(length)
    embedding = TokenEmbedding(SIZE, WIDTH)
    source, target = map(embedding, inputs)
    memory, blocks = EncoderBlock(12, 2)(source), [DecoderBlock(12, 2) for _ in range(2)]
    x, _, first = blocks[0](target, memory, return_attention_scores=True)
    x, _, second = blocks[1](x, memory, return_attention_scores=True)
    padded = SOURCE, np.pad(TARGET[:2], [(0, 0), (0, 3 * bool(length))])
    expected = keras.Model(inputs, [first, second])(padded)
    adapter = adapt(keras.Model(inputs, embedding.logits(x)))
    _, scores = adapter((tensor(SOURCE), tensor(TARGET[:2])), return_attention_scores=True)
    close(ops.stack(scores["cross"]), ops.stack(expected)[..., :3, :])


def test_attention_scores_are_those_that_our_models_return():
    inputs = SOURCE, TARGET[:2]
    model = Transformer(SIZE, **SMALL)
    scores, (_, expected) = (
        attention_scores(model, inputs),
        model(inputs, return_attention_scores=True),
    )
    assert len(scores) == 6
    close(scores["encoder/block_1/self_attention"], expected["encoder"][1])
    close(scores["decoder/block_0/self_attention"], expected["decoder"][0])
    close(scores["decoder/block_1/cross_attention"], expected["cross"][1])
    model = RecurrentSeq2Seq(SIZE, hidden_dim=6, embedding_dim=4)
    (weights,) = attention_scores(model, list(inputs)).values()
    close(weights, model(inputs, return_attention_scores=True)[1]["cross"][0])


def test_a_layer_that_runs_twice_gives_two_maps():
    block, ids = EncoderBlock(12, 2, name="shared"), own.ids_input()
    model = keras.Model(ids, block(block(PositionalEncoding()(TokenEmbedding(SIZE, WIDTH)(ids)))))
    scores = attention_scores(model, SOURCE)
    assert list(scores) == ["shared/self_attention", "shared/self_attention_1"]
    first, second = map(array, scores.values())
    assert not first[0, ..., 3:].any() and not np.allclose(first, second)


def test_an_attention_in_a_users_rnn_cell_gives_one_map():
    class Cell(layers.Layer):
        state_size, memory = 4, normal(2, 6, 4)

        def build(self, shape):
            self.attention = BahdanauAttention(3, name="look")
            self.attention.build((None, 4), (None, None, 4))

        def call(self, x, states):
            return self.attention(x, tensor(self.memory))[0], states

    cell, x = Cell(name="cell"), normal(2, 5, 4)
    rnn = layers.RNN(cell, return_sequences=True)
    scores = attention_scores(rnn, x)
    close(scores["cell/look"][:, 0], cell.attention(x, cell.memory)[1])
    assert not rnn.unroll
    with pytest.raises(ValueError, match="No attention"):
        attention_scores(layers.Dense(3), x)
