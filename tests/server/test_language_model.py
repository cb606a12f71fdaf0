import pytest
from playwright.sync_api import expect

from keras_transformer import export
from keras_transformer.exporting.signatures import call
from keras_transformer.models import LanguageModel
from keras_transformer.translation import loading
from tests.helpers import SMALL, cli, scramble
from tests.server.conftest import PREDICT, serving


@pytest.mark.slow
def test_a_language_model_is_served_but_does_not_translate(tokenizer, tmp_path, browser):
    model = LanguageModel(tokenizer.vocabulary_size, **SMALL)
    model(tokenizer(["a dog"]))
    export(scramble(model), tokenizer, tmp_path)
    graph, prompts = loading.LoadedModel(tmp_path), ["The dog. It sees", ""]
    options = {"max_length": [9], "temperature": [1], "top_k": [0], "top_p": [1], "seed": [3]}
    with serving(tmp_path) as (_, client):
        for signature, inputs in {"serving_default": {}, "generate": options}.items():
            inputs = inputs | {"text": prompts}
            expected = [text.decode() for text in call(graph.signatures, signature, inputs)["text"]]
            response = client.post(PREDICT, json={"signature_name": signature, "inputs": inputs})
            assert response.json()["outputs"]["text"] == expected
        body = {"signature_name": "score", "instances": [{"source": "a", "target": "b"}]}
        response = client.post(PREDICT, json=body)
        assert response.status_code == 400 and "generate" in response.json()["error"]

        page = browser.new_page()
        page.goto(str(client.base_url))
        page.fill("#text", "the dog")
        with page.expect_response("**/*:predict") as answer:
            page.get_by_role("button", name="Continue").click()
        expect(page.locator("#copy")).to_be_enabled()
        assert page.text_content("#translation") == answer.value.json()["predictions"][0]["text"]
    assert "needs a translator" in cli("translate", tmp_path, "a dog", status=2).stderr
