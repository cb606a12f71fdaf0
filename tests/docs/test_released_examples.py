"""The examples of release 0.1.0, on today's package. One that is unchanged is run as today's."""

import re

import pytest

from keras_transformer.data import demo
from tests.docs.manual import RELEASED, TODAY
from tests.helpers import DATA, SHIPPED, needs_data, python
from tests.server.conftest import serving

pytestmark = pytest.mark.slow


def example(number, *arguments):
    (code,) = (RELEASED[path] for path in RELEASED if path.startswith(f"examples/{number:02}_"))
    if code in TODAY.values():
        pytest.skip("this example has not changed since the release")
    return python(code, *arguments, encoding="utf-8").splitlines()


def test_pairs_become_a_saved_model_that_translates(tmp_path):
    reference, translation = (line.split()[1:] for line in example(1, tmp_path)[-2:])
    assert translation == reference


def test_the_classifier_learns_word_order():
    assert float(example(2)[-1].split()[-1]) > 0.98


def test_the_language_model_samples_sentences():
    starts = {tuple(e.source.split()[:2]) for e in demo.examples(1000)}
    samples = [line.split() for line in example(3)[-5:]]
    assert sum(tuple(words[:2]) in starts and len(words) >= 5 for words in samples) >= 4


def test_the_bare_saved_model_translates():
    assert "Hund" in example(4, max(SHIPPED.glob("[0-9]*")))[0]


def test_the_http_client_aligns():
    with serving(SHIPPED) as (_, client):
        assert "Hund <- dog" in example(5, str(client.base_url).rstrip("/"))


@needs_data
def test_english_to_korean_answers_in_hangul(tmp_path):
    assert re.search("[가-힣]", example(6, DATA / "tatoeba" / "kor.txt", tmp_path, "3")[-1])
