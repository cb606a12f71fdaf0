"""The signatures `continue` and `chat`, with a byte-level tokenizer."""

import keras
import numpy as np
import pytest

from keras_transformer import Tokenizer, export, losses, make_dataset
from keras_transformer.models import LanguageModel
from keras_transformer.translation.loading import load_run
from tests.exporting.stock import served
from tests.tokenizers import published

pytestmark = pytest.mark.slow

TEXT, QUESTION, ANSWER = "the farmer follows the wolf. the wolf 🐕 runs", "a dog", "hundo, kaj kato"
OPTIONS = {"max_length": 30, "temperature": 0.0, "top_k": 0, "top_p": 1.0, "seed": 0}
CONTROLS = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "stop": ""}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A model that knows one text and one answer by heart, its tokenizer, and its export."""
    folder = tmp_path_factory.mktemp("chat")
    tokenizer = Tokenizer.load(published.write_for_chat(folder))
    keras.utils.set_random_seed(0)
    shape = {
        "num_layers": 1,
        "hidden_dim": 32,
        "num_heads": 2,
        "intermediate_dim": 32,
        "dropout": 0,
    }
    model = LanguageModel(
        tokenizer.vocabulary_size, **shape, pad_id=-1, start_id=None, end_id=[2, 0]
    )
    chat = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
    model.compile(keras.optimizers.Adam(0.01), losses.LabelSmoothingLoss(0))
    batches = [next(iter(make_dataset([x], tokenizer, packed=False))) for x in (TEXT, chat)]
    for batch in batches * 120:
        model.train_on_batch(*batch)
    export(model, tokenizer, folder / "1")
    return model, tokenizer, folder / "1"


@pytest.fixture(scope="module")
def run(parts):
    signatures = served(parts[2], parts[0])

    def run(name, *texts, **options):
        given = OPTIONS | (CONTROLS if name != "generate" else {}) | options
        return signatures(name, text=list(texts), **{key: [x] for key, x in given.items()})

    return run


def test_a_prompt_may_end_anywhere(run):
    cuts = [3, 6, 8, 10, 11, 14, 25, 38]
    found = run("continue", *(TEXT[:cut] for cut in cuts))
    assert found == {"text": [TEXT[cut:] for cut in cuts], "truncated": [False] * len(cuts)}
    assert run("generate", "the farmer")["text"] == [TEXT[10:]]


def test_a_text_ends_before_its_stop_string(run):
    for stop in (".", "lf. th", "🐕", " f"):
        expected = {"text": [TEXT[10:].partition(stop)[0]], "truncated": [False]}
        assert run("continue", "the farmer", stop=stop) == expected
    assert run("continue", "the farmer", stop="never", max_length=2)["truncated"] == [True]


def test_chat_answers_one_turn_and_stops(run):
    assert run("chat", QUESTION, f" {QUESTION}\n") == {
        "text": [ANSWER] * 2,
        "truncated": [False] * 2,
    }


@pytest.mark.parametrize("control", [{"no_repeat_ngram_size": 1}, {"repetition_penalty": 50.0}])
def test_the_controls_keep_a_word_from_coming_again(run, control):
    assert run("continue", TEXT[:28], max_length=1)["text"] == [" the"]
    assert run("continue", TEXT[:28], max_length=1, **control)["text"] != [" the"]


def test_any_sample_is_whole_characters(run):
    assert len(set(run("continue", *"abcdefgh", temperature=50.0, max_length=9)["text"])) == 8


def test_the_export_carries_its_parts(parts):
    model, vocabulary = load_run(parts[2])
    assert vocabulary.tokenizer.has_chat and list(model.end_id) == [2, 0]
    assert np.array_equal(vocabulary.tokenizer([TEXT]), parts[1]([TEXT]))


@pytest.mark.parametrize("control", [{}, {"no_repeat_ngram_size": 1}, {"repetition_penalty": 50.0}])
def test_spelling_the_last_word_again_is_neither_counted_nor_controlled(run, control):
    prompt = TEXT[:37]  # it ends in a word that it has had before
    assert run("continue", prompt, max_length=1, **control) == run("generate", prompt, max_length=1)
