"""Every public layer and model gives its eager result by each route that users run it.

A graph is rewritten before it runs, and differently where TensorFlow turns oneDNN on. So CI runs
this file with oneDNN on, and again with it off.
"""

import inspect
import itertools
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_transformer import Tokenizer, export, layers, models
from keras_transformer.layers.kernels import attention, chunks
from keras_transformer.losses import LabelSmoothingLoss
from tests.helpers import array, close, scramble

WORDS = ["sos", "eos", *"abcdefg"]
SIZE, WIDTH = len(WORDS) + 2, 8
SIZES = {"num_layers": 1, "hidden_dim": WIDTH, "num_heads": 2, "intermediate_dim": 6}
MOST_SCORES = 64
LENGTHS = [(3, 2), (4, 5), (13, 9), (1, 1), (6, 14)]  # of a source and a target

OPTIONS = {
    "positions": ["sinusoidal", "learned", "rotary", "relative"],
    "normalization": ["layer", "rms", "group", "batch"],
    "activation": ["relu", "gelu", "swiglu"],
    "normalize_first": [False, True],
    "sliding_window": [None, 3],
    "num_key_value_heads": [None, 1],
    "key_dim": [None, 6],
    "use_bias": [True, False],
}


def every_pair_of_options():
    """A few sets of options, in which any two values of any two options stand together."""
    every_set = [tuple(zip(OPTIONS, x, strict=True)) for x in itertools.product(*OPTIONS.values())]
    random.Random(0).shuffle(every_set)
    pairs = {options: set(itertools.combinations(options, 2)) for options in every_set}
    missing = set().union(*pairs.values())
    while missing:
        best = max(every_set, key=lambda options: len(pairs[options] & missing))
        missing -= pairs[best]
        yield dict(best)


def wired(decode):
    """`decode(x, memory)`, between embeddings and logits."""
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embedding = layers.TokenEmbedding(SIZE, WIDTH)
    x = decode(embedding(target), embedding(source))
    return keras.Model((source, target), embedding.logits(x))


def blocks(positions, **options):
    options["positions"] = None if positions in ("sinusoidal", "learned") else positions
    encoding = layers.PositionalEncoding(learned_length=20 if positions == "learned" else None)
    encoder, decoder = layers.EncoderBlock(6, 2, **options), layers.DecoderBlock(6, 2, **options)
    return wired(lambda x, memory: decoder(encoding(x), encoder(encoding(memory))))


def stacks(**options):
    encoder, decoder = layers.Encoder(1, 6, 2, **options), layers.Decoder(1, 6, 2, **options)
    return wired(lambda x, memory: decoder(x, encoder(memory)))


def transformer(**options):
    return models.Transformer(SIZE, **SIZES, **options, dropout=0.0)


def language_model(**options):
    return models.LanguageModel(SIZE, **SIZES, **options, dropout=0.0)


def small_layers():
    def decode(x, memory):
        x = layers.MultiHeadAttention(2, positions="rotary")(x, x, use_causal_mask=True)
        x = layers.FeedForward(6)(layers.MultiHeadAttention(1)(x, memory))
        x, _ = layers.BahdanauAttention(4)(x, memory)
        return layers.LuongAttention("general")(x, memory)[0]

    return wired(decode)


def recurrent():
    return models.RecurrentSeq2Seq(SIZE, hidden_dim=6, embedding_dim=4, dropout=0.0)


MAKERS = itertools.cycle([language_model, stacks, transformer, blocks])
CASES = [*zip(MAKERS, every_pair_of_options(), strict=False), (small_layers, {}), (recurrent, {})]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(attention, "MOST_SCORES", MOST_SCORES)
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 4)


def batch(model, source_length, target_length):
    """Inputs and labels of three rows, of which the first is padded."""
    generator = np.random.default_rng([source_length, target_length])
    source, target, labels = (
        generator.integers(4, SIZE, (3, length), "int32")
        for length in (source_length, target_length, target_length)
    )
    for ids in (source, target, labels):
        ids[0, (ids.shape[1] + 1) // 2 :] = 0
    return target if isinstance(model, models.LanguageModel) else (source, target), labels


def of_any_length(nest):
    return keras.tree.map_structure(lambda _: tf.TensorSpec((None, None), "int32"), nest)


def check_fit(model, batches):
    """One update for each batch, against the same updates made eagerly."""
    start, results = model.get_weights(), []
    spec = of_any_length(batches[0])
    data = tf.data.Dataset.from_generator(lambda: iter(batches), output_signature=spec)
    data = data.apply(tf.data.experimental.assert_cardinality(len(batches)))
    for run_eagerly in (True, False):
        model.set_weights(start)
        optimizer = keras.optimizers.SGD(0.1)
        model.compile(optimizer, LabelSmoothingLoss(), run_eagerly=run_eagerly, jit_compile=False)
        history = model.fit(data, validation_data=data, shuffle=False, verbose=0).history
        results.append([history["loss"], history["val_loss"], *model.get_weights()])
    for eager, traced in zip(*results, strict=True):
        close(np.array(traced), np.array(eager), 1e-3)


def check_our_export(model, folder):
    """The two likeliest words, one after the other, for texts of three lengths."""
    words = keras.layers.TextVectorization(vocabulary=WORDS)
    tokenizer = Tokenizer.from_keras(words, start="sos", end="eos")
    export(model, tokenizer, folder)
    loaded = tf.saved_model.load(folder)
    options = {"max_length": [2], "temperature": [0.0], "top_k": [0], "top_p": [1.0], "seed": [0]}
    options = {name: tf.constant(values) for name, values in options.items()}
    for text in ("a b", "c d e", "g f e d c b a b c d e f"):
        ids, written = tokenizer.encode(text), []
        while len(written) < 2 and 3 not in written:
            if isinstance(model, models.LanguageModel):
                x, first_id = np.array([[2, *ids[:-1], *written]]), 3
            else:  # a translation is never empty
                x, first_id = (np.array([ids]), np.array([[2, *written]])), 4 - bool(written)
            written.append(first_id + int(array(model(x))[0, -1, first_id:].argmax()))
        (found,) = loaded.signatures["generate"](text=tf.constant([text]), **options)["text"]
        assert found.numpy().decode().strip() == tokenizer.decode(written)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        pytest.param(*case, id=f"{case[0].__name__}-{i}", marks=[pytest.mark.slow] * bool(i))
        for i, case in enumerate(CASES)
    ],
)
def test_every_route_gives_the_eager_result(make, options, tmp_path):
    model = scramble(make(**options), 0.3)
    batches = [batch(model, *lengths) for lengths in LENGTHS]
    expected, spec = [array(model(x)) for x, _ in batches], of_any_length(batches[0][0])
    model.compile(jit_compile=False)
    model.export(tmp_path / "keras", verbose=False, input_signature=[spec])
    loaded = tf.saved_model.load(tmp_path / "keras")
    traced = tf.function(model, input_signature=[spec], autograph=False)
    for route in (traced, lambda x: model.predict(x, verbose=0), loaded.serve):
        for (x, _), logits in zip(batches, expected, strict=True):
            found = np.array(route(x))
            assert found.shape == logits.shape
            close(found, logits, 1e-4)
    check_our_export(model, tmp_path / "ours")
    check_fit(model, batches[1:3])


def encoder(task="tag"):
    head = {"task": task, "labels": [*"abc"] if task != "embed" else None, "head_dropout": 0.0}
    return models.EncoderModel(SIZE, **SIZES, **head, separator_id=5, dropout=0.0)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "tag", "embed"])
def test_every_route_gives_an_encoders_eager_result(task, tmp_path):
    model = scramble(encoder(task), 0.3)
    model.export(tmp_path / "keras", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "keras")
    for (ids, _), _ in (batch(model, *lengths) for lengths in LENGTHS):
        for route in (model.predict_on_batch, loaded.serve):
            close(np.array(route(ids)), model(ids), 1e-4)


def test_the_cases_lie_on_both_sides_of_the_limit_and_leave_no_class_out():
    assert {length**2 > MOST_SCORES for pair in LENGTHS for length in pair} == {False, True}
    public = {x for room in (layers, models) for x in vars(room).values() if inspect.isclass(x)}
    built = [make(**options) for make, options in dict(CASES).items()] + [encoder()]
    assert public <= {type(layer) for model in built for layer in (model, *model.layers)}
