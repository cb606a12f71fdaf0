"""However a model is wired, our attention ignores its padding, or the model is refused."""

import contextlib

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_transformer.layers import (
    BahdanauAttention,
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    FeedForward,
    MultiHeadAttention,
    PositionalEncoding,
    TokenEmbedding,
)
from keras_transformer.support import internals
from tests.helpers import array, close, gradient, normal, scramble

pytestmark = pytest.mark.filterwarnings("ignore:.*[Mm]ask", "ignore:.*unbuilt state")

SHORT, PADDED = np.array([[5, 6, 7]], "int32"), np.array([[5, 6, 7, 0, 0]], "int32")


def step(function, *parts):
    """A function of `x` and the ids, and the layers that it uses."""
    return lambda x, ids: function(x, ids, *parts), parts


def on_x(layer):
    return step(lambda x, _, layer: layer(x), layer)


def residual(layer):
    return step(lambda x, _, layer: x + 0.5 * layer(x), layer)


def nested(function):
    inputs = keras.Input((None, 8))
    return on_x(keras.Model(inputs, function(inputs)))


ORDINARY = {  # what no Functional model may be refused for
    "scale": lambda: step(lambda x, _: x * 2.0 - 0.25),
    "dense": lambda: on_x(layers.Dense(8, "tanh")),
    "norm": lambda: on_x(layers.LayerNormalization()),
    "positions": lambda: on_x(PositionalEncoding()),
    "pointwise": lambda: on_x(layers.Conv1D(8, 1)),
    "network": lambda: residual(FeedForward(6)),
    "sequential": lambda: residual(keras.Sequential([layers.Dense(6, "relu"), layers.Dense(8)])),
    "block": lambda: residual(EncoderBlock(6, 2)),
    "sublayer": lambda: step(lambda x, _, attention: x + attention(x, x), MultiHeadAttention(2)),
    "masked sum": lambda: step(lambda x, ids, table: x + table(ids), TokenEmbedding(9, 8)),
    "unmasked sum": lambda: step(
        lambda x, ids, add, table: add([x, table(ids)]), layers.Add(), layers.Embedding(9, 8)
    ),
    "joined": lambda: step(
        lambda x, ids, join, table, dense: dense(join([x, table(ids)])),
        *(layers.Concatenate(), layers.Embedding(9, 3), layers.Dense(8)),
    ),
}
OTHERS = {
    "convolution": lambda: on_x(layers.Conv1D(8, 3, padding="same")),
    "centred": lambda: step(lambda x, _: x - ops.mean(x, axis=1, keepdims=True)),
    "lambda": lambda: on_x(layers.Lambda(lambda x: x + 0.5, (None, 8))),
    "nested sum": lambda: nested(lambda x: x + 0.5),
    "nested block": lambda: nested(lambda x: EncoderBlock(6, 2)(x + 0.5)),
    "in a sequential": lambda: on_x(keras.Sequential([layers.Dense(8), EncoderBlock(6, 2)])),
    "Keras's sublayer": lambda: step(
        lambda x, _, add, attention: add([x, attention(x, x)]),
        layers.Add(),
        layers.MultiHeadAttention(2, 4),
    ),
}
ENDS = {
    "encoder": lambda: on_x(Encoder(1, 6, 2)),
    "block": lambda: on_x(EncoderBlock(6, 2)),
    "attention": lambda: step(lambda x, _, attention: attention(x, x), MultiHeadAttention(2)),
    "memory": lambda: step(lambda x, _, block: block(x, x), DecoderBlock(6, 2)),
    "recurrent": lambda: step(lambda x, _, attention: attention(x, x)[0], BahdanauAttention(4)),
}


def chain(names, end, embedding=None):
    """A function of ids, and its layers."""
    embedding = embedding or TokenEmbedding(9, 8)
    steps = [*((ORDINARY | OTHERS)[name]() for name in names), ENDS[end]()]

    def call(ids):
        x = embedding(ids)
        for function, _ in steps:
            x = function(x, ids)
        return x

    return call, [embedding, *(part for _, parts in steps for part in parts)]


def functional(call, _):
    ids = keras.Input((None,), dtype="int32")
    return keras.Model(ids, call(ids))


class Subclassed(keras.Model):
    def __init__(self, call, parts):
        super().__init__()
        self.parts, self.function = parts, call

    def call(self, ids):
        return self.function(ids)


def ignores_padding(model):
    model(SHORT)
    close(array(scramble(model, 0.3)(PADDED))[:, :3], model(SHORT))
    return True


@pytest.mark.parametrize("seed", range(24))
def test_a_model_wired_at_random_ignores_its_padding_or_is_refused(seed):
    generator = np.random.default_rng(seed)
    names = generator.choice([*ORDINARY, *OTHERS], generator.integers(1, 4)).tolist()
    embedding = (
        layers.Embedding(9, 8, mask_zero=True) if seed % 4 == 3 and "joined" not in names else None
    )
    for make in (functional, Subclassed):
        try:
            ignores_padding(make(*chain(names, list(ENDS)[seed % len(ENDS)], embedding)))
        except ValueError as error:
            assert "padding" in str(error)
            assert make is Subclassed or not set(names) <= set(ORDINARY), names


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_wiring_is_not_refused(name):
    assert ignores_padding(functional(*chain([name, "scale", name], "block")))


def test_keras_attention_in_a_sublayer_leaves_ours_its_mask():
    assert ignores_padding(functional(*chain(["Keras's sublayer"], "block")))


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (functional, ["nested block"]),
        (functional, ["convolution"]),
        (Subclassed, ["scale"]),
        (Subclassed, ["scale", "in a sequential"]),
        (Subclassed, ["joined"]),
    ],
)
def test_a_mask_that_is_lost_out_of_sight_is_refused_by_name(make, names):
    with pytest.raises(ValueError, match=r"Pass `mask=`"):
        make(*chain(names, "block"))(PADDED)


def test_wiring_looks_at_each_tensor_once(monkeypatch):
    looks, call_behind = [], internals.call_behind
    monkeypatch.setattr(internals, "call_behind", lambda x: looks.append(x) or call_behind(x))
    counts = []
    for depth in (3, 12):
        looks.clear()
        functional(*chain(["block"] * depth, "block"))
        counts.append(len(looks))
    assert counts[1] <= 4 * counts[0]


@pytest.mark.parametrize("declared", [False, True])
def test_an_image_needs_no_mask_in_a_functional_model_and_says_so_in_a_subclass(declared):
    parts = embedding, encoder, decoder = TokenEmbedding(9, 8), EncoderBlock(6, 2), Decoder(1, 6, 2)

    def call(inputs):
        x = embedding(inputs[1])
        return decoder(x, encoder(inputs[0] * 2.0, mask=False if declared else None))

    inputs, values = (
        (keras.Input((4, 8)), keras.Input((None,), dtype="int32")),
        (normal(1, 4, 8), PADDED),
    )
    expected = keras.Model(inputs, call(inputs))(values)
    with contextlib.nullcontext() if declared else pytest.raises(ValueError, match="mask=False"):
        close(Subclassed(call, parts)(values), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("kind", ["encoder", "memory", "attention"])
def test_values_under_a_mask_reach_nothing_and_come_out_as_zeros(kind, value):
    layer = {
        "encoder": Encoder(1, 6, 2, positions="sinusoidal"),
        "memory": DecoderBlock(6, 2, normalization="batch"),
        "attention": MultiHeadAttention(2),
    }[kind]

    def attend(x, real):
        more = {"memory_mask": real} if kind == "memory" else {}
        return layer(*[x] * (1 + (kind != "encoder")), mask=real, **more)

    x, real = normal(2, 5, 8), np.array([[0, 1, 0, 1, 0], [0] * 5], bool)
    spoiled = ops.convert_to_tensor(np.where(real[..., None], x, value).astype("float32"))
    outputs = array(attend(spoiled, real))
    close(outputs, attend(ops.convert_to_tensor(x), real))
    assert outputs[real].all() and not outputs[~real].any()
    assert np.isfinite(gradient(lambda x: ops.sum(attend(x, real) ** 2), spoiled)).all()


def test_a_bias_passed_as_a_mask_is_refused():
    with pytest.raises(ValueError, match="attention_bias"):
        EncoderBlock(6, 2)(normal(1, 3, 8), attention_mask=np.linspace(0.1, 5, 9).reshape(1, 3, 3))


def test_positions_that_float32_cannot_tell_apart_are_refused():
    times, x = 1_790_000_000 + np.array([[0, 20, 45]], "int32"), normal(1, 3, 8)
    rotary = EncoderBlock(6, 2, positions="rotary")
    close(rotary(x, positions=times), rotary(x, positions=times - times.min()))
    for layer, positions in (
        (PositionalEncoding(), times),
        (Encoder(1, 6, 2, positions="sinusoidal"), times),
        (rotary, times.astype("float32")),
    ):
        with pytest.raises(ValueError, match="cannot tell neighbours apart"):
            layer(x, positions=positions)


def test_integers_to_add_are_refused_as_a_mask():
    with pytest.raises(ValueError, match="attention_bias"):
        EncoderBlock(6, 2)(normal(1, 3, 8), attention_mask=np.triu(np.full((3, 3), -10_000), 1))


def test_a_bidirectional_rnn_that_has_the_mask_hands_it_on():
    ids, rnn = keras.Input((None,), dtype="int32"), layers.GRU(4, return_sequences=True)
    x = layers.Bidirectional(rnn)(TokenEmbedding(9, 8)(ids))
    assert ignores_padding(keras.Model(ids, EncoderBlock(6, 2)(x)))


def test_the_embedding_of_keras_s_tutorials_counts_as_masking():
    class Embedding(keras.Layer):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(9, 8)

        def call(self, ids):
            return self.table(ids)

        def compute_mask(self, ids, mask=None):
            return ops.not_equal(ids, 0)

    with pytest.raises(ValueError, match="could attend to padding"):
        Subclassed(*chain(["scale"], "block", Embedding()))(PADDED)
