"""A number keeps its value, with the shipped model and with t5-small."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import Translator
from tests.helpers import SHIPPED, cli

pytestmark = pytest.mark.slow

SENTENCES = [
    "A man holds a sign that says {} in the park.",
    "The answer is {}.",
    "{} is written on a red wall.",
    "A woman sees {}, and smiles.",
]
whole = st.integers(13, 999) | st.integers(1000, 10**12)
cents = st.integers(0, 99).map("{:02}".format)
amounts = st.one_of(
    whole.map(str),
    whole.map("{:,}".format),
    st.builds("{}.{}".format, st.integers(0, 999), cents),
    st.builds("{:,}.{}".format, whole, cents),
)
numbers = st.one_of(
    amounts,
    st.builds("{}{}".format, st.sampled_from("-+−$€£"), amounts),
    amounts.map("{} €".format),
    st.dates().map(str),
    st.dates().map(lambda day: f"{day.month}/{day.day}/{day.year}"),
    st.times().map(lambda time: f"{time:%H:%M}"),
    st.builds("{}{}{}".format, st.integers(1, 99), st.sampled_from("-–/"), st.integers(1, 999)),
)


def renderings(number):
    """As typed, or in German: with its separators, and with the currency on either side."""
    bare = number.strip("$€£ ")
    german = bare.translate(str.maketrans(".,", ",."))
    forms = {bare, german, german.replace(".", ""), german.replace(".", " ")}
    if whole_part := re.match(r"([-+−]?)(\d{4,})$", bare):
        forms |= {whole_part[1] + f"{int(whole_part[2]):,}".replace(",", x) for x in ". "}
    value = "(?:" + "|".join(re.sub(r"\\-|[−–]", "[-−–]", re.escape(x)) for x in forms) + ")"
    for sign, name in {"$": "(?:US-)?Dollar", "€": "Euro", "£": "Pfund"}.items():
        if sign in number:
            value = f"(?:[{sign}] ?{value}|{value}[ -]?(?:[{sign}]|{name}))"
    return rf"(?<![\d−+-])(?<!\d[.,:/]){value}(?![.,:/-]?\d)"


@pytest.fixture(scope="module", params=["shipped", "t5-small"])
def translator(request, tmp_path_factory):
    if request.param == "shipped":
        return Translator.load(SHIPPED)
    run = tmp_path_factory.mktemp("t5") / "run"
    cli("import", "google-t5/t5-small", "--prefix", "translate English to German: ", "--out", run)
    return Translator.load(run)


@pytest.fixture(autouse=True)
def _seed():
    """Nothing here is random, and setting a seed would make TensorFlow load the graph again."""


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(SENTENCES), numbers), min_size=24, max_size=24))
def test_a_number_of_any_form_keeps_its_value(translator, cases):
    texts = translator.translate([sentence.format(number) for sentence, number in cases])
    lost = [
        (n, x) for (_, n), x in zip(cases, texts, strict=True) if not re.search(renderings(n), x)
    ]
    assert not lost


def test_each_amount_keeps_its_own_currency(translator):
    (text,) = translator.translate(["A man pays €30 and a woman pays £45."])
    assert re.search(f"{renderings('€30')}.*{renderings('£45')}", text)


def test_the_check_knows_a_changed_value():
    for number, wrong in {
        "1.25": "125",
        "-120": "120",
        "12,345.67": "12,345,67",
        "£45": "45 €",
    }.items():
        assert re.search(renderings(number), f"a {number}.")
        assert not re.search(renderings(number), f"a {wrong}.")
