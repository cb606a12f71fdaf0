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


def model_of(layer, inputs):
    symbols = [keras.Input((None, *x.shape[2:]), dtype=x.dtype) for x in inputs]
    return keras.Model(tuple(symbols), first(layer(*symbols)))


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def has_kernels(cls):
    return cls not in (layers.TokenEmbedding, layers.PositionalEncoding)


def train_once(model, inputs):
    model.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=True)
    model.train_on_batch(tuple(inputs), normal(*model(tuple(inputs)).shape))


def test_no_public_layer_is_left_out():
    public = {name for name in layers.__all__ if inspect.isclass(getattr(layers, name))}
    assert {case[0].__name__ for case in CASES} == public


@every_layer
def test_it_survives_a_keras_file_with_all_its_arguments(cls, options, inputs, tmp_path):
    model = scramble(model_of(cls(**options, name="it"), inputs))
    loaded = reloaded(model, tmp_path)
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
@pytest.mark.thorough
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


@every_layer
@pytest.mark.usefixtures("no_collecting")
def test_it_is_quantised_and_stays_so(cls, options, inputs, tmp_path):
    model = scramble(model_of(cls(**options), inputs))
    expected = array(model(tuple(inputs)))
    model.quantize("int8")
    loaded = reloaded(model, tmp_path)
    close(loaded(tuple(inputs)), model(tuple(inputs)))
    close(loaded(tuple(inputs)), expected, 0.15)
    matrices = [w for w in loaded.weights if len(w.shape) == 2 and "relative" not in w.path]
    floats = [w.path for w in matrices if w.dtype != "int8" and "position" not in w.path]
    assert not floats


@pytest.mark.parametrize(
    ("cls", "options", "inputs"),
    [case for case in CASES if case[0] is not layers.PositionalEncoding],
)
@pytest.mark.thorough
def test_lora_alone_trains_and_is_saved(cls, options, inputs, tmp_path):
    layer = cls(**options)
    model = scramble(model_of(layer, inputs))
    before, own = array(model(tuple(inputs))), [(w, array(w)) for w in model.weights]
    layer.enable_lora(2)
    close(model(tuple(inputs)), before)
    train_once(model, inputs)
    assert all(np.array_equal(array(weight), value) for weight, value in own)
    assert not np.allclose(array(model(tuple(inputs))), before)
    loaded = reloaded(model, tmp_path)
    close(loaded(tuple(inputs)), model(tuple(inputs)))
    assert len(loaded.trainable_weights) == len(model.trainable_weights)


@every_layer
def test_it_stays_frozen(cls, options, inputs, tmp_path):
    later = cls(**options)
    models = [model_of(layer, inputs) for layer in (cls(**options, trainable=False), later)]
    later.trainable = False
    for model in (models[0], reloaded(models[1], tmp_path)):
        before = model.get_weights()
        model(tuple(inputs), training=True)
        assert not model.trainable_weights
        assert all(map(np.array_equal, model.get_weights(), before))


@every_layer
def test_it_takes_an_initialiser_and_a_regulariser(cls, options, inputs):
    kind = "kernel" if has_kernels(cls) else "embeddings"
    given = {f"{kind}_initializer": "ones", f"{kind}_regularizer": keras.regularizers.L1(0.5)}
    layer = cls.from_config(cls(**options, **given).get_config())
    layer(*inputs)
    values = [array(weight) for weight in layer.weights if weight.name == kind]
    assert all((value == 1).all() for value in values)
    close(sum(layer.losses, 0.0), 0.5 * sum(value.size for value in values))


@every_layer
def test_it_tells_its_output_shape(cls, options, inputs):
    layer = cls(**options)
    expected = tuple(first(layer(*inputs)).shape)
    shape = layer.compute_output_shape(*(x.shape for x in inputs))
    assert expected in (shape, shape[0])
    if len(inputs) == 1:
        close(keras.layers.TimeDistributed(layer)(inputs[0][None])[0], layer(*inputs))


@pytest.mark.parametrize(
    ("cls", "options", "inputs"), [case for case in CASES if has_kernels(case[0])]
)
@pytest.mark.thorough
def test_it_makes_the_same_update_under_remat(cls, options, inputs):
    weights = []
    for mode in (None, "full"):
        keras.utils.set_random_seed(0)
        with keras.RematScope(mode):
            layer = cls(**options)
            layer(*inputs)
        model = model_of(layer, inputs)
        train_once(model, inputs)
        weights.append(model.get_weights())
    for plain, recomputed in zip(*weights, strict=True):
        close(recomputed, plain)


def test_an_activation_may_be_any_function():
    plain, own = (layers.EncoderBlock(6, 2, activation=x) for x in ("tanh", lambda x: ops.tanh(x)))
    expected = plain(X)
    own.build(X.shape)
    own.set_weights(plain.get_weights())
    close(own(X), expected)


def test_tied_logits_work_in_a_functional_model(tmp_path):
    ids, embedding = keras.Input((None,), dtype="int32"), layers.TokenEmbedding(9, 8)
    model = reloaded(keras.Model(ids, embedding.logits(embedding(ids))), tmp_path)
    (table,) = model.get_weights()
    close(model(IDS), table[IDS] * 8**0.5 @ table.T * (IDS > 0)[..., None])


def test_weights_for_another_number_of_heads_are_refused(tmp_path):
    two, four = (model_of(layers.EncoderBlock(6, heads), [X]) for heads in (2, 4))
    two.save_weights(tmp_path / "two.weights.h5")
    with pytest.raises(ValueError, match="for 2 heads"):
        four.load_weights(tmp_path / "two.weights.h5")
