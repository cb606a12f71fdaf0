"""Leaving the padding out, and the loss without logits, change no output and no gradient."""

import contextlib
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis.extra.numpy import arrays

from keras_transformer import layers, make_dataset
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.losses import LabelSmoothingLoss, factors
from keras_transformer.metrics import Perplexity, TokenAccuracy
from keras_transformer.models import LanguageModel, Transformer
from keras_transformer.support import backends, internals
from tests.helpers import SMALL, array, close, normal, scramble

SIZE, WIDTH = 23, 72  # wide enough that the logits are spread out where most places are padding
MASKS = arrays(bool, (2, 3, 5))  # of the source and of the target
AWKWARD = np.array([[0, 0, 1, 1, 1], [1, 0, 0, 1, 0], [0, 0, 0, 0, 0]], bool)


def stacks(source, target, embedding):
    options = {"positions": "rotary", "normalization": "rms", "num_key_value_heads": 1}
    memory = layers.Encoder(1, 8, 2, normalize_first=True, **options)(embedding(source))
    return layers.Decoder(1, 8, 2, positions="sinusoidal")(embedding(target), memory)


def blocks(source, target, embedding):
    memory, x = (layers.PositionalEncoding()(embedding(ids)) for ids in (source, target))
    x = layers.DecoderBlock(8, 2, positions="relative")(x, layers.EncoderBlock(8, 2)(memory))
    return keras.layers.LayerNormalization()(x)


def wired(decode):
    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding = layers.TokenEmbedding(SIZE, WIDTH)
    return keras.Model((source, target), embedding.logits(decode(source, target, embedding)))


def with_a_bias():
    sizes = {"num_layers": 1, "hidden_dim": WIDTH, "num_heads": 2, "intermediate_dim": 8}
    return Transformer(SIZE, **sizes, dropout=0.0, output_bias=True, tie_output=False)


@contextlib.contextmanager
def padded():
    """As under a compiler: every place is computed, and TensorFlow finds the gradients."""
    with (
        mock.patch.object(backends, "shapes_may_vary", lambda _: False),
        mock.patch.object(backends, "is_plain_tensorflow", lambda: False),
    ):
        yield


def by_definition(model, x, labels, weights=None):
    """The logits, the loss and the metrics, and the gradients."""
    with padded(), tf.GradientTape() as tape:
        logits = model(x)
        loss = LabelSmoothingLoss()(labels, logits, weights)
    gradients = tape.gradient(loss, model.trainable_weights, unconnected_gradients="zero")
    figures = loss, Perplexity()(labels, logits), TokenAccuracy()(labels, logits)
    return array(logits), figures, [array(tf.convert_to_tensor(x)) for x in gradients]


def by_a_step(model, x, labels, weights=None):
    before = model.get_weights()
    model.reset_metrics()
    figures = model.train_on_batch(x, labels, weights)
    gradients = [a - b for a, b in zip(before, model.get_weights(), strict=True)]
    model.set_weights(before)
    return figures, gradients


def compiled(model):
    metrics = [Perplexity(), TokenAccuracy()]
    model.compile(keras.optimizers.SGD(1.0), LabelSmoothingLoss(), metrics=metrics)
    return model


@pytest.fixture
def small_tiles(monkeypatch):
    """Three parts of the vocabulary, and four rows at a time."""
    monkeypatch.setattr(factors, "_MOST_IDS", 8)
    monkeypatch.setattr(factors, "_TILE", 32)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("make", [lambda: wired(stacks), lambda: wired(blocks), with_a_bias])
def test_outputs_and_gradients_equal_the_padded_computations(make):
    model = make()
    scramble(model, 0.05)
    compiled(model)

    @settings(max_examples=8, derandomize=True, deadline=None)
    @given(MASKS)
    @example(np.stack([AWKWARD, AWKWARD[::-1]]))
    @example(np.zeros((2, 3, 5), bool))
    @example(np.ones((2, 3, 5), bool))
    def check(masks):
        source, target, labels = np.random.default_rng(0).integers(4, SIZE, (3, 3, 5), "int32")
        x, labels[0, 3] = (source * masks[0], target * masks[1]), -100
        logits, figures, gradients = by_definition(model, x, labels)
        assert not logits[~masks[1]].any()
        close(model(x), logits)
        close(model.predict_on_batch(x), logits)
        found = by_a_step(model, x, labels)
        close(found[0], figures, 1e-4)  # perplexity is an exponential
        for actual, expected in zip(found[1], gradients, strict=True):
            close(actual, expected)

    check()


@pytest.mark.usefixtures("small_tiles")
def test_weights_and_ruled_out_ids_count_as_in_the_definition():
    model = compiled(LanguageModel(SIZE, **SMALL, dropout=0.0, output_bias=True))
    model.logit_bias.assign(np.where(np.arange(SIZE) // 8 == 1, -1e9, normal(SIZE)))
    ids, weights = np.array([[4, 5, 20, 0], [21, 6, 7, 22]]), np.abs(normal(2, 4))
    _, (loss, *_), gradients = by_definition(model, ids, ids, weights)
    (found, *_), steps = by_a_step(model, ids, ids, weights)
    close(found, loss)
    for actual, expected in zip(steps, gradients, strict=True):
        close(actual, expected)


@pytest.mark.parametrize("policy", ["float32", "float64"])
def test_a_bias_of_minus_infinity_leaves_padding_at_zero(policy):
    model = compiled(LanguageModel(SIZE, **SMALL, output_bias=True, dtype=policy))
    model.logit_bias.assign(np.where(np.arange(SIZE) == 1, -np.inf, 0))
    ids = np.array([[4, 5, 6, 0]])
    assert not array(model(ids))[0, 3].any()
    assert np.isfinite(model.train_on_batch(ids, ids)).all()


def test_a_tape_in_compute_loss_gets_the_logits_gradient():
    class Penalised(LanguageModel):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            with tf.GradientTape() as tape:
                tape.watch(y_pred)
                loss = LabelSmoothingLoss()(y, y_pred)
            seen.append(tape.gradient(loss, y_pred) is not None)
            return super().compute_loss(x, y, y_pred)

    seen, model, ids = [], compiled(Penalised(SIZE, **SMALL)), np.array([[4, 5, 6, 0]])
    model.fit(ids, ids, validation_data=(ids, ids), verbose=0)
    assert len(seen) > 1 and all(seen)


def test_autograph_can_read_a_users_own_loop(caplog):
    model, ids, metrics = wired(blocks), tf.constant([[4, 5, 0]]), [Perplexity(), TokenAccuracy()]
    block = layers.EncoderBlock(8, 1)

    @tf.function
    def step():
        logits = model((ids, ids), training=True)
        metrics[0].update_state(ids, logits)
        block(logits, mask=ids > 0)
        return [measure(ids, logits) for measure in (LabelSmoothingLoss(), *metrics)]

    assert np.isfinite(step()).all() and "AutoGraph" not in caplog.text


def test_a_step_never_makes_all_the_logits():
    """They would take 400 GB."""
    ids, embedding = keras.Input((None,), dtype="int32"), layers.TokenEmbedding(100_000, 2)
    model = compiled(keras.Model(ids, embedding.logits(embedding(ids))))
    labels = np.where(np.arange(1_000_000) < 3, 5, -100)[None]
    loss, *_ = model.train_on_batch(np.full_like(labels, 7), labels)
    assert 5 < loss < 20


def test_labels_of_another_length_are_refused_in_a_graph():
    ids, embedding = keras.Input((None,), dtype="int32"), layers.TokenEmbedding(9, 4, pad_id=None)
    model = compiled(keras.Model(ids, embedding.logits(embedding(ids))))
    signature = [(tf.TensorSpec([2, None], "int32"),) * 2]
    step = tf.function(model.test_step, signature, autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape of the logits"):
        step((tf.ones((2, 4), "int32"), tf.ones((2, 3), "int32")))


def test_a_users_own_step_gets_the_logits_gradient_and_second_derivatives():
    model, ids = LanguageModel(SIZE, **SMALL, dropout=0.0), np.array([[4, 5, 6, 0]])
    table = model.embedding.embeddings.value

    def derivatives():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as tape:
                logits = model(ids)
                loss = LabelSmoothingLoss()(ids, logits)
            of_logits, of_table = tape.gradient(loss, [logits, table])
            norm = tf.reduce_sum(tf.square(of_table))
        return of_logits, tf.convert_to_tensor(outer.gradient(norm, table))

    with padded():
        expected = derivatives()
    for actual, wanted in zip(tf.function(derivatives, autograph=False)(), expected, strict=True):
        close(actual, wanted, 1e-4)


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.999])
def test_dropout_by_bytes_has_the_exact_rate(rate):
    dropout = Dropout(rate)
    draws = np.array([dropout(tf.ones((7, 143)), training=True) for _ in range(600)])
    assert (draws == 0).mean() == pytest.approx(rate, abs=min(rate, 1 - rate, 0.004) / 3)
    close(np.unique(draws), [0, 1 / (1 - rate)])


@pytest.mark.parametrize(
    ("packed", "jit_compile", "expected"),
    [(True, "auto", True), (False, "auto", False), (True, False, False)],
)
def test_xla_is_chosen_for_packed_batches(tokenizer, tmp_path, packed, jit_compile, expected):
    seen = set()

    def loss(labels, logits):
        seen.add(internals.is_tracing_for_xla())
        return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    model = LanguageModel(tokenizer.vocabulary_size, **SMALL | {"num_layers": 1})
    model.compile("sgd", loss, jit_compile=jit_compile)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras", {"loss": loss})
    dataset = make_dataset(["the dog sees a bird"] * 4, tokenizer, packed=packed)
    model.fit(dataset, validation_data=dataset, shuffle=False, verbose=0)
    assert seen == {expected}


def test_the_clone_of_a_stored_embedding_keeps_its_logits_at_padding():
    ids, embedding = keras.Input((None,), dtype="int32"), layers.TokenEmbedding(9, 4)
    model = keras.Model(ids, embedding.logits(embedding(ids)))
    embedding.load_own_variables({"0": normal(9, 4)})  # as an earlier release wrote them
    assert array(keras.models.clone_model(model)(np.array([[4, 0]]))).all()
