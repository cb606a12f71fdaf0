"""One set of checks, run on each public layer with each of its options."""

import inspect

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer import layers
from tests.helpers import array, close, gradient, normal, scramble

X, MEMORY, IDS = normal(2, 5, 8), normal(2, 3, 8), np.array([[4, 5, 0], [6, 7, 8]])
BLOCK = {"intermediate_dim": 6, "num_heads": 2}
EVERY_BLOCK_OPTION = {
    **BLOCK,
    "dropout": 0.2,
    "normalize_first": True,
    "key_dim": 6,
    "attention_dropout": 0.3,
    "activation": "geglu",
    "normalization": "rms",
    "layer_norm_epsilon": 0.01,
    "sliding_window": 2,
    "num_key_value_heads": 1,
    "positions": "relative",
    "use_bias": False,
}
CASES = [
    (layers.TokenEmbedding, {"vocabulary_size": 9, "hidden_dim": 8, "pad_id": 4}, [IDS]),
    (layers.PositionalEncoding, {}, [X]),
    (layers.PositionalEncoding, {"learned_length": 7}, [X]),
    (layers.FeedForward, {"intermediate_dim": 6, "activation": "gelu"}, [X]),
    (layers.MultiHeadAttention, {"num_heads": 2, "key_dim": 3, "dropout": 0.5}, [X, MEMORY]),
    (layers.EncoderBlock, {**BLOCK, "normalization": "batch", "positions": "rotary"}, [X]),
    (layers.EncoderBlock, EVERY_BLOCK_OPTION, [X]),
    (layers.DecoderBlock, {**BLOCK, "normalization": "group", "dropout": 0.2}, [X]),
    (layers.DecoderBlock, EVERY_BLOCK_OPTION, [X, MEMORY]),
    (layers.Encoder, {**BLOCK, "num_layers": 2, "positions": "learned", "dropout": 0.2}, [X]),
    (layers.Decoder, {**EVERY_BLOCK_OPTION, "num_layers": 2}, [X, MEMORY]),
    (layers.BahdanauAttention, {"units": 6}, [X, MEMORY]),
    (layers.LuongAttention, {"score_mode": "concat"}, [X, MEMORY]),
]
every_layer = pytest.mark.parametrize(
    ("cls", "options", "inputs"), CASES, ids=[case[0].__name__ for case in CASES]
)


def first(outputs):
    return keras.tree.flatten(outputs)[0]


def test_no_public_layer_is_left_out():
    public = {name for name in layers.__all__ if inspect.isclass(getattr(layers, name))}
    assert {case[0].__name__ for case in CASES} == public


@every_layer
def test_it_survives_a_keras_file_with_all_its_arguments(cls, options, inputs, tmp_path):
    symbols = [keras.Input((None, *x.shape[2:]), dtype=x.dtype) for x in inputs]
    model = scramble(keras.Model(tuple(symbols), first(cls(**options, name="it")(*symbols))))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    close(loaded(tuple(inputs)), model(tuple(inputs)))
    assert options.items() <= loaded.get_layer("it").get_config().items()


@every_layer
def test_only_training_with_dropout_varies_the_output(cls, options, inputs):
    layer = cls(**options)
    for training in (False, True):
        one, two = (array(first(layer(*inputs, training=training))) for _ in range(2))
        assert np.allclose(one, two) != (training and "dropout" in options)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@every_layer
def test_it_computes_in_half_precision(cls, options, inputs, policy):
    half, full = cls(**options, dtype=policy), cls(**options)
    expected = first(full(*inputs))
    half(*inputs)
    half.set_weights(full.get_weights())
    outputs = first(half(*inputs))
    assert keras.backend.standardize_dtype(outputs.dtype) == policy.removeprefix("mixed_")
    close(ops.cast(outputs, "float32"), expected, 0.15)
    if inputs[0] is X:
        slope = gradient(lambda x: ops.sum(ops.cast(first(half(x, *inputs[1:])), "float32")), X)
        assert np.isfinite(slope).all()


@pytest.mark.parametrize("name", sorted(EVERY_BLOCK_OPTION.keys() - BLOCK.keys()))
def test_each_block_option_reaches_the_computation(name):
    def run(**options):
        block = layers.DecoderBlock(
            **BLOCK, **options, kernel_initializer=keras.initializers.GlorotUniform(seed=1)
        )
        block = layers.DecoderBlock.from_config(block.get_config())
        block.build(X.shape, MEMORY.shape)
        return array(scramble(block)(X, MEMORY, training=True))

    assert np.abs(run(**{name: EVERY_BLOCK_OPTION[name]}) - run()).max() > 1e-3
