import pytest

from keras_transformer.errors import InputError
from keras_transformer.prose.lexer import TERM_END, TERM_SEPARATOR, TERM_START
from keras_transformer.translation.glossary import Glossary

BRACKETS = str.maketrans({TERM_START: "[", TERM_SEPARATOR: "=", TERM_END: "]"})
TERMS = {
    "trade": "Handel",
    "trade union": "Gewerkschaft",
    "union rule book": "Satzung",
    "Turkey": "Türkei",
    "turkey": "Truthahn",
    "C++": "C++",
    "café": "Café",
    "犬": "Hund",
}


@pytest.fixture(autouse=True)
def _seed():
    """Nothing here is random, and setting a seed would make TensorFlow load the graph again."""


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("Trade, TRADE and trade's end", "[Trade=Handel], [TRADE=Handel] and [trade=Handel]'s end"),
        ("traders trade2 no_trade", "traders trade2 no_trade"),
        ("a trade\xa0union", "a [trade\xa0union=Gewerkschaft]"),
        ("trade union rule book", "[trade=Handel] [union rule book=Satzung]"),
        ("trade\nunion", "[trade=Handel]\nunion"),
        ("The trade\nunion meets.", "The [trade union=Gewerkschaft] meets."),
        ("Turkey eats turkey", "[Turkey=Türkei] eats [turkey=Truthahn]"),
        ("C++ in a cafe\u0301", "[C++=C++] in a [cafe\u0301=Café]"),
        ("小犬走る", "小[犬=Hund]走る"),
        ('<a id="trade">{trade} x.org/trade</a>', '<a id="trade">{trade} x.org/trade</a>'),
    ],
)
def test_the_longest_whole_words_are_marked_in_any_case(text, marked):
    assert Glossary(TERMS).mark([text])[0].translate(BRACKETS) == marked


def test_a_large_file_as_a_spreadsheet_saves_it_is_read(tmp_path):
    rows = [
        "source,target",
        '"trade, free",Freihandel',
        *(f"word{i},Wort{i}" for i in range(50_000)),
    ]
    (tmp_path / "terms.csv").write_text("\r\n".join(rows), "utf-8-sig", newline="")
    (marked,) = Glossary.read(tmp_path / "terms.csv").mark(["source word49999 trade, free"])
    assert marked.translate(BRACKETS) == "source [word49999=Wort49999] [trade, free=Freihandel]"


@pytest.mark.parametrize("terms", [[("a", "b")], {"a": ""}, {"a": None}, {"a": "b\nc"}])
def test_entries_that_are_no_terms_are_refused(terms):
    with pytest.raises(InputError, match="glossary"):
        Glossary(terms)


def test_a_term_is_written_and_other_sentences_do_not_change(translator, unseen):
    texts = ["the dog sees a bird", "a cat helps the fox"]
    plain = translator.translate(texts)
    found = translator.translate(texts, glossary={"Dog": "lupo"})
    assert "lupo" in found[0].split() and "lupo" not in plain[0] and found[1] == plain[1]
    for each in translator.alternatives(texts[:1], glossary={"dog": "lupo"})[0]:
        assert "lupo" in each.text.split()


def test_a_users_own_text_never_acts_as_a_mark(translator):
    (found,) = translator.translate([f"the {TERM_START}dog{TERM_SEPARATOR}bird{TERM_END} sees"])
    assert [found.count(mark) for mark in (TERM_START, TERM_SEPARATOR, TERM_END)] == [1, 1, 1]


def test_a_term_in_capitals_is_found_only_in_capitals():
    (marked,) = Glossary({"IT": "EDV"}).mark(["It is what IT does, isn't it?"])
    assert marked.translate(BRACKETS) == "It is what [IT=EDV] does, isn't it?"


def test_a_term_of_thousands_of_words_is_refused():
    with pytest.raises(InputError, match="over 500 characters"):
        Glossary({"dog": "Hund " * 3000})
