"""Text as people write it, through the shipped model's graph alone."""

import re

import pytest

from keras_transformer.exporting.signatures import call
from keras_transformer.translation import loading
from tests.helpers import SHIPPED

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def translate():
    graph = loading.LoadedModel(loading.require(SHIPPED))

    def translate(text):
        found = call(graph.signatures, "serving_default", {"text": [text]})
        assert not found["truncated"][0]
        return found["translation"][0].decode()

    return translate


def test_sentences_come_back_in_their_layout(translate):
    sentences = "A man is cooking.", "A woman is reading."
    for layout in ("{} {}", "\t{}\t{}\n", "{}\r\n\r\n{}", "<li>{}</li><li>{}</li>"):
        assert translate(layout.format(*sentences)) == layout.format(*map(translate, sentences))


@pytest.mark.parametrize("text", ["...", "42", "\u200b", "\n" * 100_000], ids=len)
def test_a_text_with_no_letter_is_copied(translate, text):
    assert translate(text) == text


def test_variants_and_capitals_are_read_as_plain_text(translate):
    assert translate("A man’s\xa0dog runs.") == translate("A man's dog runs.")
    assert translate("A DOG RUNS ON THE BEACH.") == translate("A dog runs on the beach.").upper()


@pytest.mark.parametrize(
    ("form", "symbol"), [("A dog costs 5{} today.", " €"), ("A girl{} eats an apple.", " 😀")]
)
def test_a_symbol_stays_and_changes_no_word(translate, form, symbol):
    found = translate(form.format(symbol))
    assert found.count(symbol) == 1 and found.replace(symbol, "") == translate(form.format(""))


@pytest.mark.parametrize("span", ["4471", "{name}", "%s", "https://example.com/?a=1&lang=en"])
def test_a_span_comes_back_once(translate, span):
    found = translate(f"A runner with the number {span} crosses the line.")
    assert found.count(span) == 1 and "Läufer" in found


def test_a_tag_goes_round_the_word_that_translates_its_own(translate):
    assert re.search("<b>Hund</b>", translate("A brown <b>dog</b> runs on the beach."))


def test_a_sentence_of_448_words_loses_no_clause(translate):
    found = translate(", and ".join(["a brown dog runs quickly on the beach"] * 50) + ".")
    assert found.count("Hund") >= 50
