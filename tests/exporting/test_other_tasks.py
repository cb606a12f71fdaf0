"""A model that is not declared a translator gets its text untouched, with no flag."""

import itertools

import keras
import pytest
import tensorflow as tf

from keras_transformer import Tokenizer, beam_search, export, make_dataset, make_optimizer, train
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from keras_transformer.runs import RunFolder
from tests.helpers import cli, set_flags

pytestmark = pytest.mark.slow

TOWNS, NUMBERS = ["Leeds", "Bath", "York", "HULL"], [7, 120, 730, 4471]
INTENTS = [
    *((f"Set an alarm for {number}.", "alarm_set") for number in NUMBERS),
    *((f"Is it raining in {town}?", "weather") for town in TOWNS),
    *((f"Write to {town}@example.org 🎉", "email_send") for town in TOWNS),
]
DATES = [
    (f"the {day}th of May, {year}", f"{year}-05-{day:02}")
    for day, year in itertools.product((4, 17), (1999, 2024))
]
QUERIES = [
    (f"Who in {town} has over {number}?", f"SELECT name FROM {town} WHERE n > {number};")
    for town, number in itertools.product(TOWNS[:2], NUMBERS[2:])
]
REPLIES = [
    (f"My order {number} is late. I live in {town}.", "We are sorry. It leaves today.")
    for town, number in zip(TOWNS, NUMBERS, strict=True)
]
SUMS = [(f"{a} + {b}", str(a + b)) for a, b in itertools.product(NUMBERS[2:], repeat=2)]
# One model learns several tasks. The first has never seen two sentences in a text.
CORPORA = {"sentences": INTENTS + DATES + QUERIES + SUMS, "whole": REPLIES + INTENTS}
SHAPE = {"num_layers": 1, "hidden_dim": 32, "dropout": 0.0}


def in_python(pairs, folder):
    tokenizer = Tokenizer.train([text for pair in pairs for text in pair], 450)
    model = Transformer.from_preset("tiny", tokenizer.vocabulary_size, **SHAPE)
    dataset = make_dataset(pairs * 400, tokenizer, batch_tokens=512)
    optimizer = make_optimizer(model, len(dataset), learning_rate=0.02, warmup_steps=20)
    model.compile(optimizer, LabelSmoothingLoss(), jit_compile=False)
    model.fit(dataset, shuffle=False, verbose=0)
    export(model, tokenizer, folder)
    return model, tokenizer, folder


def by_train(pairs, folder):
    settings = {"epochs": 1, "batch_tokens": 512, "learning_rate": 0.02, "vocabulary_size": 450}
    train(pairs * 400, folder, validation_pairs=[("a", "b")], settings=SHAPE | settings)
    model, vocabulary = RunFolder(folder).load()
    return model, vocabulary.tokenizer, folder / "saved_model" / "1"


@pytest.mark.parametrize("make", [in_python, by_train])
@pytest.mark.parametrize("corpus", CORPORA)
def test_a_bare_export_gives_the_searchs_answers(corpus, make, tmp_path):
    keras.utils.set_random_seed(0)
    model, tokenizer, path = make(CORPORA[corpus], tmp_path)
    loaded = tf.saved_model.load(path)

    def served(texts):
        found = loaded.signatures["serving_default"](text=tf.constant(texts))["translation"]
        return [text.decode() for text in found.numpy()]

    def searched(texts):
        return tokenizer.decode(beam_search(model, tokenizer.encode(texts))[0])

    sources, answers = map(list, zip(*CORPORA[corpus], strict=True))
    assert served(sources) == searched(sources) == answers
    both = "Set an alarm for 730.\n\nIs it raining in York?"
    expected = "alarm_set\n\nweather" if corpus == "sentences" else searched([both])[0]
    assert served([both, "", sources[0]]) == [expected, "", answers[0]]


def test_files_that_name_their_languages_give_a_translator_of_prose(unseen, tmp_path):
    files = tmp_path / "a.en", tmp_path / "a.de"
    for side, path in enumerate(files):
        path.write_text("\n".join(example[side] for example in unseen))
    flags = set_flags(**SHAPE, max_steps=2, vocabulary_size=450, max_validation_pairs=2)
    cli("train", "--source", files[0], "--target", files[1], "--out", tmp_path / "run", *flags)
    text = "<p>the <b>dog</b> sees {name}</p>\n\n<p>a bird sees %s</p>"
    loaded = tf.saved_model.load(tmp_path / "run" / "saved_model" / "1")
    (found,) = loaded.signatures["serving_default"](text=tf.constant([text]))["translation"].numpy()
    first, second = found.decode().split("</p>\n\n<p>")
    assert all(part in first for part in ("<p>", "<b>", "</b>", "{name}")) and "%s" in second
