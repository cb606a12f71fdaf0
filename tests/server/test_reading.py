"""The server and its page, with a classifier, a tagger and a sentence encoder."""

import numpy as np
import pytest
from playwright.sync_api import expect

from keras_transformer import export
from tests.exporting.readers import TAGS, bert_tokenizer, encoder, tagger_by_word
from tests.server.conftest import PREDICT, find_no_server_error, serving, submit

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = ["red", MARKUP]


def served(model, folder, **options):
    tokenizer = bert_tokenizer(folder)
    export(model, tokenizer, folder / "served" / "7", **options)
    return tokenizer, serving(folder / "served")


def test_a_classifier_shows_its_likeliest_labels(page, tmp_path):
    tokenizer, server = served(model := encoder("classify", labels=CLASSES), tmp_path)
    with server as (_, client):
        found = client.post(PREDICT, json={"instances": ["a dog", "a " * 16_000]}).json()
        short, long = found["predictions"]
        assert short["label"] == CLASSES[np.argmax(model(tokenizer(["a dog"])))]
        assert long["truncated"] and client.get("/labels").json() == CLASSES
        uneven = {"signature_name": "classify_pair", "inputs": {"text": ["a", "b"], "pair": ["c"]}}
        assert client.post(PREDICT, json=uneven).status_code == 400

        page.goto(str(client.base_url))
        submit(page, "a dog")
        rows = page.locator("#translation > div")
        expect(rows.first).to_have_text(f"{short['label']} {100 * short['score']:.1f}%")
        assert rows.count() == 2 and not page.locator("img").count()
        find_no_server_error(client, tmp_path, examples=10)


def test_a_taggers_spans_are_marked_in_the_text(page, tmp_path):
    labels = [tag.replace("LOC", MARKUP) for tag in TAGS]
    with served(tagger_by_word(), tmp_path, task="tag", labels=labels)[1] as (_, client):
        found = client.post(PREDICT, json={"inputs": ["dog", "in New York"]}).json()["outputs"]
        assert found["count"] == [0, 1] and found["start"] == [[-1], [3]]
        assert found["label"] == [[""], [MARKUP]]

        page.goto(str(client.base_url))
        submit(page, text := f"🐕 Ada Lovelace {MARKUP} in New York")
        expect(page.locator("mark")).to_have_text(["Ada Lovelace", "New York"])
        assert page.text_content("#translation") == text and not page.locator("img").count()
        find_no_server_error(client, tmp_path, examples=10)


def test_a_sentence_encoder_gives_vectors(page, tmp_path):
    tokenizer, server = served(model := encoder("embed"), tmp_path)
    with server as (_, client):
        found = client.post(PREDICT, json={"inputs": ["a dog", ""]}).json()["outputs"]
        assert np.allclose(found["embedding"], model(tokenizer(["a dog", ""])), atol=1e-5)

        page.goto(str(client.base_url))
        page.click("#example")
        expect(page.locator("#status")).to_have_text("It has 8 numbers.")
        find_no_server_error(client, tmp_path, examples=10)
