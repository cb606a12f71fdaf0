"""Each program in examples/, in a process of its own."""

import re
import subprocess
import sys

import pytest
from babel.messages import Catalog
from babel.messages.mofile import write_mo

from keras_transformer.data import demo, read_aligned, read_pairs
from tests.helpers import DATA, ROOT, SHIPPED, needs_data
from tests.server.conftest import serving

pytestmark = pytest.mark.slow


def example(number, *arguments):
    (path,) = (ROOT / "examples").glob(f"{number:02}_*.py")
    result = subprocess.run(
        [sys.executable, path, *arguments], capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.splitlines()


def test_pairs_become_a_saved_model_that_translates(tmp_path):
    reference, translation = (line.split()[1:] for line in example(1, tmp_path)[-2:])
    assert translation == reference and (tmp_path / "saved_model.pb").exists()


def test_the_classifier_learns_word_order_and_is_served_from_text(tmp_path):
    *_, labels, accuracy = example(2, tmp_path)
    assert float(accuracy.split()[-1]) > 0.98 and labels.endswith("[1 0]")


def test_the_language_model_samples_sentences():
    starts = {tuple(e.source.split()[:2]) for e in demo.examples(1000)}
    samples = [line.split() for line in example(3)[-5:]]
    assert sum(tuple(words[:2]) in starts and len(words) >= 5 for words in samples) >= 4


def test_the_bare_saved_model_gives_alternatives():
    best, *alternatives = example(4, SHIPPED / "3")
    assert "Hund" in best and alternatives[0].endswith(best) and len(set(alternatives)) == 3


def test_the_http_client_translates_and_aligns():
    with serving(SHIPPED) as (_, client):
        assert "Hund <- dog" in example(5, str(client.base_url).rstrip("/"))


@needs_data
def test_english_to_korean_answers_in_hangul_and_draws(tmp_path):
    assert re.search("[가-힣]", example(6, DATA / "tatoeba" / "kor.txt", tmp_path, "3")[-1])
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")


def test_the_tutorials_model_translates_through_its_export(tmp_path):
    reference, translation = (line.split()[1:] for line in example(7, tmp_path)[-2:])
    assert translation == reference


def test_the_digit_reader_reads_unseen_images_through_its_saved_model(tmp_path):
    assert float(example(8, tmp_path)[-1].split()[-1]) >= 0.95


def test_catalogues_become_pairs_and_a_test_set_that_shares_no_source(tmp_path):
    for folder, messages in (("a", {"Open": "Öffnen"}), ("b", {"Open": "Auf", "a\nb": "c\nd"})):
        catalogue = Catalog()
        for source, target in messages.items():
            catalogue.add(source, target)
        (path := tmp_path / folder / "de" / "LC_MESSAGES").mkdir(parents=True)
        with (path / "program.mo").open("wb") as file:
            write_mo(file, catalogue)
    example(9, tmp_path / "a", tmp_path / "b", tmp_path)
    assert list(read_pairs(tmp_path / "messages.jsonl", languages="en,de")) == [("Open", "Öffnen")]
    assert list(read_aligned(tmp_path / "test.en", tmp_path / "test.de")) == [("a b", "c d")]
