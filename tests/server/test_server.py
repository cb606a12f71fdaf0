import base64
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from keras_transformer import Translator
from keras_transformer.data import multi30k
from keras_transformer.exporting.signatures import call
from keras_transformer.translation import loading
from tests.helpers import DATA, SHIPPED, cli, needs_data
from tests.server.conftest import MODEL, PREDICT, find_no_server_error, metric, serving

OPTIONS = {"beam_size": 4, "length_penalty": 0.6, "max_length": 0, "prefix": "", "shortlist": False}


def test_every_request_form_gives_the_translators_text(client, translator, unseen):
    texts = [example.source for example in unseen] + [""]
    expected = translator.translate(texts)
    encoded = [{"b64": base64.b64encode(text.encode()).decode()} for text in texts]
    for instances in (texts, [{"text": text} for text in texts], encoded):
        predictions = client.post(PREDICT, json={"instances": instances}).json()["predictions"]
        assert [prediction["translation"] for prediction in predictions] == expected
    assert predictions[-1] == {"translation": "", "score": 0.0, "truncated": False}
    for inputs in (texts, {"text": texts}):
        assert (
            client.post(f"{MODEL}/versions/7:predict", json={"inputs": inputs}).json()["outputs"][
                "translation"
            ]
            == expected
        )


def test_unpadded_base64_and_extra_columns_are_taken_as_by_tf_serving(client):
    expected = client.post(PREDICT, json={"inputs": ["a do"]}).json()
    for inputs in ([{"b64": "YSBkbw"}], {"text": ["a do"], "id": [7]}):
        assert client.post(PREDICT, json={"inputs": inputs}).json() == expected


@pytest.fixture(scope="module")
def graph(demo_run):
    return loading.LoadedModel(loading.require(demo_run))


def test_a_long_text_gets_the_graphs_own_answers(client, graph, unseen):
    text = "\n\n".join(example.source for example in unseen[:12])
    expected = call(graph.signatures, "alternatives", {"text": [text], "n": [3]})
    body = {"signature_name": "alternatives", "instances": [{"text": text, "n": 3}]}
    (found,) = client.post(PREDICT, json=body).json()["predictions"]
    assert found["translation"] == [each.decode() for each in expected["translation"][0]]
    assert found["score"] == pytest.approx(expected["score"][0], abs=1e-4)


def test_a_long_text_gets_the_graphs_own_sample(client, graph, unseen):
    inputs = {"text": ["\n".join(example.source for example in unseen[:12])], "max_length": [0]}
    inputs |= {"temperature": [2.0], "top_k": [0], "top_p": [1.0], "seed": [5]}
    (expected,) = call(graph.signatures, "generate", inputs)["text"]
    found = client.post(PREDICT, json={"signature_name": "generate", "inputs": inputs}).json()
    assert found["outputs"]["text"] == [expected.decode()]


def test_sentences_are_given_by_their_offsets_in_code_points(client):
    text = ">>deu<< 🐕 Dr. Who runs.  42\nIt is.\n"
    found = client.post("/sentences", json={"text": text}).json()
    sentences = [text[each["start"] : each["end"]] for each in found["sentences"]]
    assert (found["language_token"], sentences) == (">>deu<< ", ["Dr. Who runs.", "It is."])


@pytest.mark.slow
@needs_data
def test_every_way_of_translating_gives_the_same_text():
    sources = [source for source, _ in multi30k.read(DATA / "multi30k", "val")][:200]
    expected = Translator.load(SHIPPED).translate(sources)
    assert cli("translate", SHIPPED, input="\n".join(sources)).stdout.splitlines() == expected
    bare = tf.saved_model.load(loading.require(SHIPPED))
    answer = bare.signatures["serving_default"](text=tf.constant(sources))
    assert [text.decode() for text in answer["translation"].numpy()] == expected
    with serving(SHIPPED) as (_, client):
        outputs = client.post(PREDICT, json={"inputs": sources}).json()["outputs"]
    assert outputs["translation"] == expected


def test_the_other_signatures_answer_as_the_translator_does(client, translator, unseen):
    def outputs(signature, **inputs):
        return client.post(PREDICT, json={"signature_name": signature, "inputs": inputs}).json()[
            "outputs"
        ]

    source, target, _ = unseen[0]
    assert outputs("score", source=[source], target=[target]) == pytest.approx(
        translator.score([source], [target]), abs=1e-4
    )
    links = [word for word, _ in translator.align([source], [target])[0]]
    assert outputs("align", source=[source, "dog"], target=[target, "hundo"]) == [
        links,
        [0] + [-1] * (len(links) - 1),
    ]
    found = outputs("alternatives", text=[source] * 2, n=[3, 1])
    assert found["count"] == [3, 1] and found["translation"][1] == [target, "", ""]
    options = {name: [value] for name, value in OPTIONS.items()} | {"prefix": ["", "ran"]}
    free, forced = outputs("translate", text=[source] * 2, **options)["translation"]
    assert free == target and forced.startswith("ran")


def test_status_and_metadata_are_tf_servings(client):
    state = {
        "version": "7",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    assert client.get(MODEL).json() == {"model_version_status": [state]}
    signatures = client.get(f"{MODEL}/metadata").json()["metadata"]["signature_def"][
        "signature_def"
    ]
    text = signatures["serving_default"]["inputs"]["text"]
    assert (text["dtype"], text["tensor_shape"]["dim"]) == (
        "DT_STRING",
        [{"size": "-1", "name": ""}],
    )
    for path in ("/v1/models/other", f"{MODEL}/versions/1", "/nothing"):
        response = client.get(path)
        assert (response.status_code, list(response.json())) == (404, ["error"])


BAD_REQUESTS = {
    "no body": "",
    "not JSON": "{",
    "not UTF-8": b'{"instances": ["\xff"]}',
    "deep": '{"instances": ' + "[" * 100_000,
    "a list": "[]",
    "neither key": "{}",
    "both keys": {"instances": ["a"], "inputs": ["a"]},
    "no instances": {"instances": []},
    "a bare string": {"instances": "a"},
    "a number": {"instances": [1]},
    "nested": {"instances": [["a"]]},
    "a surrogate": '{"instances": ["\\ud800"]}',
    "a surrogate key": '{"instances": [{"\\ud800": "a"}]}',
    "an unknown key in an instance": {"instances": [{"text": "a", "id": 1}]},
    "a number as base64": {"instances": [{"b64": 1}]},
    "true for a number": {"signature_name": "alternatives", "inputs": {"text": ["a"], "n": [True]}},
    "bad base64": {"instances": [{"b64": "!"}]},
    "unknown signature": {"signature_name": ["x"], "instances": ["a"]},
    "a missing input": {"signature_name": "score", "instances": ["a"]},
    "unequal columns": {
        "signature_name": "score",
        "inputs": {"source": ["a", "b"], "target": ["a"]},
    },
    "beam 0": {
        "signature_name": "translate",
        "instances": [{**OPTIONS, "text": "a", "beam_size": 0}],
    },
    "a huge penalty": {
        "signature_name": "translate",
        "instances": [{**OPTIONS, "text": "a", "length_penalty": 10**400}],
    },
    "too many": {"instances": ["a"] * 1025},
    "too long": {"instances": ["a" * 40_000]},
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_gets_400_and_the_next_succeeds(client, name):
    body = BAD_REQUESTS[name]
    response = client.post(PREDICT, content=json.dumps(body) if isinstance(body, dict) else body)
    assert (response.status_code, list(response.json())) == (400, ["error"])
    assert client.post(PREDICT, json={"instances": ["a dog"]}).status_code == 200


def test_a_large_body_gets_413_with_or_without_its_length(client):
    for content in (b" " * 5 * 2**20, iter([b" " * 2**20] * 5)):
        assert client.post(PREDICT, content=content).status_code == 413


def test_concurrent_requests_share_batches_and_a_bad_one_fails_alone(client, unseen):
    def ask(index):
        instance = OPTIONS | {"text": unseen[index].source, "prefix": "q" * 520 * (index % 8 == 7)}
        return client.post(PREDICT, json={"signature_name": "translate", "instances": [instance]})

    before = metric(client, "batch_texts_count")
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(ask, range(64)))
    assert metric(client, "batch_texts_count") - before < 64
    for index, response in enumerate(responses):
        if index % 8 == 7:
            assert response.status_code == 400
        else:
            assert response.json()["predictions"][0]["translation"] == unseen[index].target


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(client, tmp_path):
    find_no_server_error(client, tmp_path, examples=40)


@pytest.mark.slow
def test_a_new_version_is_taken_up_and_sigterm_finishes_the_work(demo_run, tmp_path, unseen):
    shutil.copytree(demo_run / "saved_model" / "1", tmp_path / "1")
    flags = "--name", "mine", "--batch-size", "1", "--shutdown-timeout", "120"
    with serving(tmp_path, *flags) as (process, client):
        shutil.copytree(tmp_path / "1", tmp_path / "2", ignore=shutil.ignore_patterns("variables"))
        assert process.stderr.readline().startswith("Still serving version 1")
        shutil.copytree(tmp_path / "1" / "variables", tmp_path / "draft")
        (tmp_path / "draft").rename(tmp_path / "2" / "variables")
        assert process.stderr.readline() == "Now serving version 2.\n"
        assert client.get("/health").json() == {"status": "ok", "model": "mine", "version": 2}
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(
                client.post, "/v1/models/mine:predict", json={"inputs": [unseen[0].source] * 200}
            )
            while not metric(client, "queued_texts"):
                time.sleep(0.01)
            process.terminate()
            assert answer.result().json()["outputs"]["translation"] == [unseen[0].target] * 200
        assert process.wait() == 0


def test_a_term_of_thousands_of_words_is_refused_before_any_search(client):
    text = "the \ufff9dog\ufffa" + "hundo " * 3000 + "\ufffb"
    response = client.post(PREDICT, json={"instances": [text]})
    assert response.status_code == 400 and "500 characters" in response.json()["error"]


def test_a_word_with_no_link_keeps_its_place_in_an_alignment(client):
    instances = [{"source": "the 🎉 dog", "target": "la 🎉 hundo"}]
    response = client.post(PREDICT, json={"signature_name": "align", "instances": instances})
    ((first, emoji, last),) = response.json()["predictions"]
    assert emoji == -1 and {first, last} <= {0, 2}
