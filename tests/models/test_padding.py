"""Padding, on either side and by any amount, moves no output, loss or metric."""

import functools

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import layers
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity, TokenAccuracy
from keras_transformer.models import LanguageModel, RecurrentSeq2Seq, Transformer
from tests.helpers import SMALL, array, close, normal, scramble

ONE_LAYER = SMALL | {"num_layers": 1}
SOURCES, TEXTS = [[5, 6, 7, 3], [8, 3]], [[4, 5, 3], [9, 8, 7, 6, 3]]


def own_model():
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embedding, positions = layers.TokenEmbedding(11, 8), layers.PositionalEncoding()
    memory = layers.EncoderBlock(6, 2)(positions(embedding(source) * 0.5))
    x = layers.Decoder(1, 6, 2, positions="learned")(embedding(target), memory)
    return keras.Model((source, target), keras.layers.Dense(11)(x))


MODELS = {
    "sinusoidal": lambda: Transformer(11, **ONE_LAYER),
    "learned": lambda: Transformer(11, **ONE_LAYER, positions="learned", learned_length=6),
    "rotary": lambda: Transformer(11, **ONE_LAYER, positions="rotary", pad_id=10),
    "like t5": lambda: Transformer(11, **ONE_LAYER, positions="relative", start_id=0),
    "language": lambda: LanguageModel(11, **ONE_LAYER, sliding_window=2),
    "recurrent": lambda: RecurrentSeq2Seq(11, hidden_dim=6, embedding_dim=4),
    "functional": own_model,
}


def padded(rows, lefts, more, pad_id):
    rows = [[pad_id] * left + row for row, left in zip(rows, lefts, strict=True)]
    length = max(map(len, rows)) + more
    return np.array([row + [pad_id] * (length - len(row)) for row in rows], "int32")


def results(model, lefts=(0, 0, 0, 0), more=(0, 0)):
    pad_id, start_id = getattr(model, "pad_id", 0), getattr(model, "start_id", 2)
    target = padded([[start_id, *text[:-1]] for text in TEXTS], lefts[2:], more[1], pad_id)
    labels = padded(TEXTS, lefts[2:], more[1], pad_id)
    source = padded(SOURCES, lefts[:2], more[0], pad_id)
    x = target if isinstance(model, LanguageModel) else (source, target)
    return array(model(x))[labels != pad_id], model.evaluate(x, labels, verbose=0)


@functools.cache
def prepared(name):
    model = scramble(MODELS[name]())
    metrics = [Perplexity(), TokenAccuracy(), "accuracy"]
    model.compile(loss=LabelSmoothingLoss(), metrics=metrics, run_eagerly=True)
    return model, results(model)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=3)
@given(lefts=st.tuples(*[st.integers(0, 4)] * 4), more=st.tuples(*[st.integers(0, 3)] * 2))
def test_padding_moves_nothing(name, lefts, more):
    model, expected = prepared(name)
    for found, value in zip(results(model, lefts, more), expected, strict=True):
        close(found, value)


@pytest.mark.parametrize("pad_id", [0, 10])
@pytest.mark.parametrize(
    "loss", [keras.losses.SparseCategoricalCrossentropy(from_logits=True), LabelSmoothingLoss(0)]
)
def test_fit_counts_real_labels_only_whatever_the_loss_and_the_pad_id(loss, pad_id):
    model = scramble(LanguageModel(11, **ONE_LAYER, dropout=0.0, pad_id=pad_id))
    ids = padded([[2, 4, 5, 10 - pad_id], [2, 10 - pad_id, 7, 6, 5, 3]], (1, 0), 2, pad_id)
    x, labels = ids[:, :-1], ids[:, 1:]
    real = (x != pad_id) & (labels != pad_id)
    logits = array(model(x))[real]
    surprise = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), labels[real]]
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=["accuracy"], run_eagerly=True)
    history = model.fit(x, labels, batch_size=1, verbose=0).history
    close(history["loss"][0], surprise.mean())
    close(history["accuracy"][0], (logits.argmax(1) == labels[real]).mean())


def test_with_no_pad_id_every_label_counts():
    model, ids = LanguageModel(11, **ONE_LAYER, pad_id=None), np.array([[0, 4, 0, 5, 0]])
    model.compile(loss=LabelSmoothingLoss(), run_eagerly=True)
    expected = LabelSmoothingLoss(ignore_class=None)(ids[:, 1:], model(ids[:, :-1]))
    close(model.evaluate(ids[:, :-1], ids[:, 1:], verbose=0), expected)


def test_class_weight_is_refused():
    model = LanguageModel(11, **ONE_LAYER)
    model.compile("sgd", LabelSmoothingLoss())
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(np.array([[2, 4]]), np.array([[4, 3]]), class_weight={4: 2.0})


def test_the_zero_rows_that_end_a_source_of_features_pad_it():
    model, target = scramble(Transformer(11, **ONE_LAYER, source_dim=3)), np.array([[2, 4]])
    features = normal(1, 4, 3) * np.array([1, 0, 1, 1], "float32")[:, None]
    logits, weights = model((features, target), return_attention_scores=True)
    close(model((np.pad(features, [(0, 0), (0, 2), (0, 0)]), target)), logits)
    assert array(weights["cross"][0]).all()  # a zero row in the middle is silence, not padding


def test_float_ids_are_not_rounded_in_half_precision():
    ids = np.array([[257, 2049]])
    symbol = keras.Input((None,))
    own = keras.Model(symbol, layers.TokenEmbedding(2050, 4, dtype="mixed_bfloat16")(symbol))
    for model in (own, LanguageModel(2050, **ONE_LAYER, dtype="mixed_bfloat16")):
        assert keras.ops.all(keras.ops.equal(model(ids.astype("float32")), model(ids)))
