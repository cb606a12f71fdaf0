"""Classifiers, taggers and sentence encoders, from text to their answers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.layers import Dense, Embedding, Flatten, GlobalAveragePooling1D

from keras_transformer import Tokenizer, Translator, export
from keras_transformer.errors import InputError
from keras_transformer.exporting import saved_model, signatures
from keras_transformer.exporting.classify import Classifying
from keras_transformer.exporting.contents import Head
from keras_transformer.exporting.reading import from_ids
from keras_transformer.exporting.tag import Tagging
from keras_transformer.translation.loading import LoadedModel, load_head, load_run
from tests.exporting.readers import TAGS, bert_tokenizer, encoder, tagger_by_word
from tests.exporting.stock import checked_graph, served
from tests.helpers import close, scramble

TEXTS = ["Ada Lovelace, in New York.", "", "dog", " \n", "a dog " * 40, "[SEP] 🐕"]
CLASSES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return bert_tokenizer(tmp_path_factory.mktemp("vocabulary"))


def ask(graph, texts, signature="serving_default", **inputs):
    return signatures.call(graph.signatures, signature, {"text": texts, **inputs})


def spans(found):
    columns = zip(found["start"], found["end"], found["label"], found["count"], strict=True)
    return [list(zip(*(x[:count].tolist() for x in own), strict=True)) for *own, count in columns]


def pooled(*head, length=None, mask_zero=True, size=17):
    ids = keras.Input((length,), dtype="int32")
    pooling = Flatten() if length else GlobalAveragePooling1D()
    layers = ids, Embedding(size, 4, mask_zero=mask_zero and not length), pooling, *head
    return scramble(keras.Sequential(layers))


def test_a_classifier_names_the_label_of_a_text_or_a_pair_and_exports_again(bert, tmp_path):
    model = encoder("classify", labels=CLASSES)
    export(model, bert, tmp_path / "1")
    again = saved_model.add_version(load_run(tmp_path), tmp_path, head=load_head(tmp_path))
    found, expected = ask(graph := LoadedModel(again), TEXTS), model(bert(TEXTS, max_length=12))
    close(found["probabilities"], tf.nn.softmax(expected), 1e-5)
    close(found["score"], found["probabilities"].max(1))
    assert [x.decode() for x in found["label"]] == [CLASSES[i] for i in np.argmax(expected, 1)]
    assert found["truncated"].tolist() == [False] * 4 + [True, False]
    assert ask(graph, ["dog", "a" * 2**21])["truncated"].tolist() == [False, True]
    assert ask(graph, [])["probabilities"].shape == (0, 3)

    found = ask(graph, TEXTS, "classify_pair", pair=TEXTS[::-1])
    close(found["probabilities"], tf.nn.softmax(model(bert(TEXTS, TEXTS[::-1], 12))), 1e-5)
    assert found["truncated"].tolist() == [True, True, False, False, True, True]
    with pytest.raises(InputError, match="one text for each"):
        ask(graph, TEXTS, "classify_pair", pair=["a"])
    with pytest.raises(InputError, match="the model is a classifier"):
        Translator.load(tmp_path)
    assert served(again, model)("serving_default", text=["dog"])["label"][0] in CLASSES


def test_a_sentence_encoder_gives_the_models_vectors(bert, tmp_path):
    export(model := encoder("embed", normalize=True), bert, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    found = loaded.signatures["serving_default"](text=tf.constant(TEXTS))
    close(found["embedding"], model(bert(TEXTS, max_length=12)), 1e-5)
    served(tmp_path, model)


def with_binary_loss(model):
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def of_the_second(x):
    return np.concatenate([1 - x, x], 1)


@pytest.mark.parametrize(
    ("make", "head", "expected"),
    [
        (lambda: pooled(Dense(3)), {}, tf.nn.softmax),
        (lambda: pooled(Dense(3, "softmax"), length=12), {}, np.array),
        (lambda: pooled(Dense(3, "sigmoid"), mask_zero=False), {"max_length": 12}, np.array),
        (lambda: pooled(Dense(3)), {"multi_label": True}, tf.sigmoid),
        (lambda: with_binary_loss(pooled(Dense(3))), {}, tf.sigmoid),
        (lambda: pooled(Dense(1, "sigmoid")), {"labels": ["no", "yes"]}, of_the_second),
        (lambda: pooled(Dense(1)), {"labels": ["relevant"]}, tf.sigmoid),
        (lambda: pooled(Dense(3, "hard_sigmoid")), {"from_logits": False}, np.array),
    ],
)
def test_a_users_classifier_gives_each_text_what_it_gives_it_alone(bert, make, head, expected):
    model, texts = make(), TEXTS[:4]
    task = Classifying(model, bert, Head(**{"task": "classify", "labels": CLASSES} | head))
    width = model.inputs[0].shape[1] or head.get("max_length")
    alone = [np.pad(x, (0, (width or len(x)) - len(x)))[None] for x in bert.encode(texts)]
    outputs = np.concatenate(list(map(model, alone)))
    close(ask(task, texts)["probabilities"], expected(outputs), 1e-5)


def test_a_model_that_takes_strings_is_exported_and_a_text_with_no_word_gets_an_answer():
    (words := keras.layers.TextVectorization()).adapt(["a dog in york"])
    text, tokenizer = keras.Input((), dtype="string"), Tokenizer.from_keras(words)
    model = keras.Model(text, pooled(Dense(3, "softmax"), size=6)(words(text)))
    task = Classifying(from_ids(model, tokenizer), tokenizer, Head(task="classify", labels=CLASSES))
    found = ask(task, ["A dog!", "", "?"])["probabilities"]
    close(found, model(tf.constant(["A dog!", "unknown", "unknown"])), 1e-5)
    other = keras.layers.TextVectorization(vocabulary=words.get_vocabulary()[:1:-1])
    with pytest.raises(InputError, match="gives other ids"):
        from_ids(model, Tokenizer.from_keras(other))


@pytest.mark.parametrize("length", [9, None])
def test_a_time_distributed_softmax_gives_probabilities(bert, length):
    ids, head = keras.Input((length,), dtype="int32"), Dense(5, "softmax")
    model = keras.Sequential([ids, Embedding(17, 4), keras.layers.TimeDistributed(head)])
    assert Tagging(model, bert, Head(task="tag", labels=TAGS)).head.from_logits is False


def test_a_tagger_follows_each_words_first_piece_and_merges_tags(bert, tmp_path):
    export(tagger_by_word(), bert, tmp_path, task="tag", labels=TAGS, max_length=8)
    texts = ["🐕 Ada  Lovelace, in New Yorks.", "", "york york new Love", "dog " * 5000 + "Ada"]
    found = ask(graph := LoadedModel(tmp_path), texts)
    assert spans(found) == [
        [(2, 15, b"PER"), (20, 29, b"LOC")],
        [],
        [(0, 9, b"LOC"), (10, 13, b"LOC"), (14, 18, b"PER")],
        [(20_000, 20_003, b"PER")],
    ]
    close(found["score"][found["start"] >= 0], np.full(6, 0.6), 1e-5)
    assert ask(graph, [""])["start"].shape == (1, 0) and ask(graph, [])["count"].shape == (0,)
    with pytest.raises(InputError, match="over the limit"):
        ask(graph, ["a" * (2**20 + 1)])
    checked_graph(tmp_path)


def test_windows_change_no_span_of_a_tagger_that_needs_no_context(bert):
    whole, in_windows = (
        Tagging(tagger_by_word(), bert, Head(task="tag", labels=TAGS, max_length=length))
        for length in (None, 7)
    )
    words = st.lists(st.sampled_from(["Ada", "Lovelaces", "new", "York,", "in", "🐕"]), max_size=20)

    @settings(max_examples=25, derandomize=True, deadline=None)
    @given(st.lists(words.map(" ".join), max_size=4))
    def check(texts):
        assert spans(ask(in_windows, texts)) == spans(ask(whole, texts))

    check()


def test_a_word_takes_its_tag_from_the_window_that_it_is_deepest_in(bert):
    model = encoder("tag", labels=["B-A", "B-B"])  # so that each word is a span
    words = list(np.random.default_rng(0).choice(["a", "in", "dog", "ada"], 15))
    found = ask(Tagging(model, bert, Head(task="tag", labels=model.labels)), [" ".join(words)])
    shares = tf.nn.softmax(model(bert([" ".join(words[:10]), " ".join(words[5:])]))).numpy().max(2)
    close(found["score"][0], np.concatenate([shares[0, 1:8], shares[1, 3:11]]), 1e-5)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: pooled(Dense(3)), {"task": None, "labels": None}, 'the `task` "classify"'),
        (lambda: pooled(Dense(3)), {"task": None}, "`labels` needs"),
        (lambda: pooled(Dense(3)), {"labels": None}, "needs `labels`"),
        (lambda: pooled(Dense(2)), {}, "2 outputs, but there are 3 labels"),
        (lambda: pooled(Dense(3)), {"task": "tag"}, "outputs for each id"),
        (lambda: pooled(Dense(3)), {"task": "embed"}, "`labels` needs"),
        (lambda: pooled(Dense(3), size=9), {}, "tokenizer that it was trained with"),
        (lambda: pooled(Dense(3, "hard_sigmoid")), {}, "are logits or probabilities"),
        (lambda: pooled(Dense(3), mask_zero=False), {}, "how far a text is padded"),
        (lambda: pooled(Dense(3, "softmax")), {"multi_label": True}, "has a softmax"),
        (lambda: pooled(Dense(3, "softmax")), {"from_logits": True}, "gives probabilities"),
        (lambda: pooled(Dense(3), length=9), {"max_length": 10}, "from 5 to 9"),
        (lambda: encoder("embed"), {}, "own task is 'embed'"),
        (
            lambda: encoder("classify", labels=CLASSES),
            {"max_length": 13},
            "reads fewer.*only 12 are learned",
        ),
    ],
)
def test_what_would_answer_wrongly_is_refused(bert, tmp_path, make, options, message):
    with pytest.raises(InputError, match=message):
        export(make(), bert, tmp_path, **{"task": "classify", "labels": CLASSES} | options)
    assert not list(tmp_path.iterdir())


def test_a_text_is_read_whole_if_it_fits_and_else_in_shorter_windows(bert):
    ids = keras.Input((None,), dtype="int32")
    place = keras.ops.cumsum(keras.ops.ones_like(ids, "float32"), 1)[..., None]
    model = keras.Model(ids, keras.ops.concatenate([0 * place, place - 300.5], 2))
    task = Tagging(model, bert, Head(task="tag", labels=["O", "late"], from_logits=True))
    assert spans(ask(task, ["a " * 510, "a " * 511])) == [[(598, 1019, b"late")], []]
