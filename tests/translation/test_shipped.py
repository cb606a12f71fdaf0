"""Text as people write it, through the shipped model's graph alone."""

import re

import pytest

from keras_transformer import Translator
from keras_transformer.data import multi30k
from keras_transformer.exporting.signatures import call
from keras_transformer.translation import loading
from tests.helpers import DATA, SHIPPED, needs_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def graph():
    return loading.LoadedModel(loading.require(SHIPPED))


@pytest.fixture(scope="module")
def translate(graph):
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
    ("form", "symbol"), [("A dog{} runs today.", " ©"), ("A girl{} eats an apple.", " 😀")]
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


@pytest.mark.parametrize(
    "layout",
    [
        "c) {}\n4.3 {}",
        '"{}" “{}”',
        "{}[12] {}[13]",
        "{}¹ {}<sup>2</sup>",
        "<script>if (n<scriptList.length) go();</script>{}\n```sh\nmake a dog\n```\n{}",
        '<p>{}</p><p translate="no">A dog runs.</p><p>{}</p>',
    ],
)
def test_labels_quotes_footnotes_and_code_stand_round_the_plain_translation(translate, layout):
    sentences = "Two men are fishing.", "A girl sings."
    assert translate(layout.format(*sentences)) == layout.format(*map(translate, sentences))


def test_a_wrapped_sentence_is_translated_as_one(translate):
    assert translate("A man does not\nwear a hat.") == translate("A man does not wear a hat.")


def test_a_term_stands_in_place_of_its_word(graph):
    glossary = {"dog": "Köter", "park": "Garten"}
    (text,) = Translator(graph).translate(["A dog chases a ball in the park."], glossary=glossary)
    assert re.fullmatch(r"Ein Köter jagt .*Garten.*\.", text) and not re.search("Hund|Park", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("table", "Tisch"),
        ("red", "rot(e[mnrs]?)?"),
        ("A Dog Runs On The Beach", r"Ein Hund (rennt|läuft) (am|auf dem|über den) Strand\.?"),
    ],
)
def test_a_fragment_comes_back_once(translate, text, expected):
    assert re.fullmatch(expected, translate(text))


@needs_data
def test_the_first_alternative_is_the_translation(graph):
    translator, texts = Translator(graph), [x for x, _ in multi30k.read(DATA / "multi30k", "val")]
    assert [found[0][0] for found in translator.alternatives(texts)] == translator.translate(texts)


def test_a_term_replaces_each_mention_of_its_word(graph):
    texts = ["A brown dog is playing with a black dog in the grass."]
    assert Translator(graph).translate(texts, glossary={"dog": "Köter"})[0].count("Köter") == 2
