"""Keras's own `export`, run by other engines at lengths that it never saw."""

import keras
import numpy as np
import pytest

from keras_transformer import layers
from keras_transformer.models import Transformer
from tests.helpers import SMALL, close, normal, scramble
from tests.models.checks import SOURCE, TARGET

pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="the converters start from TensorFlow"
)
IDS = [np.array([[0, 5, 6, 7, 0], [4, 5, 6, 7, 8]], "int32"), np.full((3, 9), 5, "int32")]
LONG = np.random.default_rng(0).integers(0, 9, (1, 1100), "int32")  # computed in chunks


def saved_model(path, x):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return loaded.serve(x)


def onnx(path, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def litert(path, x):
    from ai_edge_litert.interpreter import Interpreter

    assert b"Flex" not in path.read_bytes()
    runner = Interpreter(str(path)).get_signature_runner()
    (name,) = runner.get_input_details()
    (outputs,) = runner(**{name: x}).values()
    return outputs


FORMATS = {"tf_saved_model": ("model", saved_model), "onnx": ("model.onnx", onnx)}
FORMATS["litert"] = ("model.tflite", litert)


def check_export(model, format, inputs, folder):
    name, run = FORMATS[format]
    expected = [model.predict_on_batch(x) for x in inputs]  # which leaves its tracings behind
    model.export(str(folder / name), format, verbose=False)
    for x, outputs in zip(inputs, expected, strict=True):
        close(run(folder / name, x), outputs)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options",
    [
        {"positions": "sinusoidal"},
        *(
            pytest.param(options, marks=pytest.mark.slow)
            for options in (
                {"positions": "learned", "normalization": "batch", "activation": "gelu"},
                {"positions": "rotary", "normalization": "rms", "num_key_value_heads": 1},
                {"positions": "relative", "normalization": "group", "sliding_window": 2},
            )
        ),
    ],
    ids=lambda options: options["positions"],
)
@pytest.mark.thorough
def test_an_encoder_classifier(options, format, tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = layers.Encoder(1, 6, 2, learned_length=1100, **options)(layers.TokenEmbedding(9, 8)(ids))
    model = keras.Model(ids, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling1D()(x)))
    check_export(scramble(model), format, [*IDS, LONG], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_the_other_layers_on_floats(format, tmp_path):
    inputs = keras.Input((None, 8))
    memory = layers.EncoderBlock(6, 2)(layers.PositionalEncoding()(inputs))
    x = layers.FeedForward(6, activation="swiglu")(layers.DecoderBlock(6, 2)(inputs, memory))
    x = layers.Decoder(1, 6, 2)(layers.MultiHeadAttention(1)(x, memory))
    x, _ = layers.LuongAttention("general")(layers.BahdanauAttention(4)(x, memory)[0], memory)
    batches = [normal(2, 5, 8), normal(3, 9, 8), normal(1, 1100, 8)]
    check_export(keras.Model(inputs, x), format, batches, tmp_path)


@pytest.mark.thorough
def test_a_transformer_from_ids_to_logits(tmp_path):
    model = Transformer(11, **SMALL | {"num_layers": 1})
    model.export(tmp_path / "model", verbose=False)
    close(saved_model(tmp_path / "model", (SOURCE, TARGET)), model((SOURCE, TARGET)))


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.usefixtures("no_collecting")
@pytest.mark.parametrize(
    ("mode", "format", "way"),
    [("int8", "litert", "optimizations="), ("int4", "litert", "floats"), ("int4", "onnx", "int8")],
)
def test_a_quantised_model_that_a_format_cannot_run_is_refused(mode, format, way, tmp_path):
    model = keras.Sequential([layers.TokenEmbedding(9, 8), layers.FeedForward(6)])
    model(IDS[0])
    model.quantize(mode)
    with pytest.raises(ValueError, match=way):
        model.export(str(tmp_path / FORMATS[format][0]), format, verbose=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_the_ways_that_those_refusals_name_work(tmp_path):
    import tensorflow as tf

    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, layers.FeedForward(256)(layers.TokenEmbedding(9, 64)(ids)))
    expected, path = model(IDS[0]), tmp_path / "model.tflite"
    model.export(str(path), "litert", verbose=False, optimizations=[tf.lite.Optimize.DEFAULT])
    close(litert(path, IDS[0]), expected, 0.05)
    assert path.stat().st_size < 2 * model.count_params()
    model.quantize("int8")
    check_export(model, "onnx", IDS, tmp_path)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_tokenizer_is_refused_by_the_formats_that_lack_its_ops(format, tokenizer, tmp_path):
    import tensorflow as tf

    text = keras.Input((), dtype="string")
    model = keras.Model(text, layers.TokenEmbedding(tokenizer.vocabulary_size, 4)(tokenizer(text)))
    model(tf.constant(["a dog"]))
    with pytest.raises(ValueError, match="Export a SavedModel, or a model from ids"):
        model.export(str(tmp_path / FORMATS[format][0]), format, verbose=False)
