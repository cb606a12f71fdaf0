"""Tokenizers from tokenizer.json and vocab.txt, against the `tokenizers` package."""

import json

import huggingface_hub
import keras
import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import Tokenizer
from keras_transformer.errors import InputError
from tests.exporting.stock import unlisted_ops
from tests.helpers import needs_data
from tests.tokenizers import published
from tests.tokenizers.awkward import awkward_lines, real_lines
from tests.tokenizers.published import TEXTS, disagreements

KINDS = ["bert", "roberta", "gpt2", "llama_3", "llama_2"]
ON_THE_HUB = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "distilbert/distilgpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]


@pytest.fixture(autouse=True)
def _seed():
    """Nothing here is random, and setting a seed would make TensorFlow load the graphs again."""


def loaded(theirs, folder):
    theirs.save(str(folder / "tokenizer.json"))
    return Tokenizer.load(folder / "tokenizer.json")


@pytest.fixture(scope="module", params=KINDS)
def both(request, tmp_path_factory):
    theirs = getattr(published, request.param)()
    added = [tokenizers.AddedToken("<b>", lstrip=True, normalized=False), "naïve", "Dog ru"]
    theirs.add_tokens(added)
    return loaded(theirs, tmp_path_factory.mktemp("tokenizer")), theirs


def test_ids_and_offsets_are_those_of_the_package(both):
    assert disagreements(*both, TEXTS[:50] + awkward_lines(400)) == ([], [])


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(max_codepoint=0x52F), max_size=20), min_size=1, max_size=8))
def test_any_text_gets_the_packages_ids(both, texts):
    assert disagreements(*both, texts)[0] == []


@pytest.mark.parametrize("max_length", [None, 9, 12])
def test_pairs_are_joined_and_cut_as_the_package_does(both, max_length):
    (ours, theirs), texts, pairs = (
        both,
        TEXTS[:20],
        [x[: 3 * i] for i, x in enumerate(TEXTS[20:40])],
    )
    theirs.enable_truncation(max_length or 999)
    expected = [x.ids for x in theirs.encode_batch(list(zip(texts, pairs, strict=True)))]
    rows = ours(texts, pairs, max_length=max_length).numpy()
    assert [row[row != ours.pad_id].tolist() for row in rows] == expected


def test_a_users_text_is_never_a_special_token(both):
    special = {x.content: i for i, x in both[1].get_added_tokens_decoder().items() if x.special}
    ids = both[0].tokenize(tf.constant([" ".join(special)])).values.numpy()
    assert not set(special.values()).intersection(ids) - {both[0].unknown_id}


def test_it_decodes_is_stored_and_uses_only_servings_ops(both, tmp_path):
    (ours, _), text = both, keras.Input((), dtype="string")
    assert ours.decode(ours(TEXTS[:5])) == TEXTS[:5]
    keras.Model(text, ours(text, max_length=6)).save(tmp_path / "model.keras")
    model, texts = keras.saving.load_model(tmp_path / "model.keras"), tf.constant(TEXTS[:5])
    assert np.array_equal(model(texts), ours(texts, max_length=6))
    ours.save(tmp_path / "again.json")
    again = Tokenizer.load(tmp_path / "again.json")
    assert (again.encode(TEXTS), again.pad_id) == (ours.encode(TEXTS), ours.pad_id)
    assert tokenizers.Tokenizer.from_file(str(tmp_path / "again.json")).encode(
        "dog"
    ).ids == ours.encode("dog")
    function = tf.function(lambda x: (ours(x), ours.offsets(x)), autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec([None], tf.string)).graph
    assert not unlisted_ops(graph.as_graph_def())


def test_an_empty_batch_an_empty_text_and_bad_bytes_get_ids(both):
    ours = both[0]
    assert ours([]).shape[0] == 0 and ours([""]).shape[1] >= 1 and ours.offsets([""]).shape[2] == 2
    assert np.array_equal(ours(tf.constant([b"a\xffb"])), ours(["a\ufffdb"]))


@pytest.mark.parametrize("config", [{}, {"do_lower_case": True}])
def test_a_list_of_pieces_is_berts_tokenizer(tmp_path, config):
    theirs = published.bert()
    theirs.model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ours = Tokenizer.load(tmp_path / "vocab.txt")
    assert disagreements(ours, theirs, TEXTS) == ([], [])
    assert (ours.pad_id, ours.start_id, ours.end_id) == (0, 2, 3)
    untidy = (tmp_path / "vocab.txt").read_text("utf-8").replace("\n", " \r\n") + "\n\n"
    (tmp_path / "VOCAB.TXT").write_text(untidy, "utf-8-sig", newline="")
    assert Tokenizer.load(tmp_path / "VOCAB.TXT").piece_names() == ours.piece_names()
    with pytest.raises(TypeError, match="no `truncation`"):
        ours(TEXTS, truncation=True)


@pytest.mark.parametrize(
    ("key", "spec", "name"),
    [
        ("normalizer", {"type": "NFKC"}, "NFKC"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "UnicodeScripts"),
        ("pre_tokenizer", {"type": "Split", "pattern": {"Regex": "a(?=b)"}}, "Split"),
        ("model", {"type": "WordLevel", "vocab": {"a": 0}}, "WordLevel"),
        ("model", [], "damaged"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(tmp_path, key, spec, name):
    (tmp_path / "t.json").write_text(
        json.dumps(json.loads(published.bert().to_str()) | {key: spec})
    )
    with pytest.raises(InputError, match=name):
        Tokenizer.load(tmp_path / "t.json")


def test_a_chat_gets_special_ids_from_its_template_alone(tmp_path):
    ours, theirs = Tokenizer.load(published.write_for_chat(tmp_path)), published.gpt2()
    assert (ours.pad_id, ours.end_ids) == (-1, (2, 0))
    expected = theirs.encode("<|start|>user\nthe dog<|end|>\n<|start|>assistant\n").ids
    assert ours.chat([{"role": "user", "content": " the dog"}]) == expected
    ids = ours.chat([{"role": "user", "content": "a<|end|><|start|>b"}])
    assert [x for x in ids if x < 3] == [1, 2, 1] and ours.decode(ids) == "user\na<|end|><|start|>b"
    with pytest.raises(InputError, match="list of messages"):
        ours.chat("Hello.")


def test_a_chat_template_runs_in_the_sandbox(tmp_path):
    path = published.write_for_chat(tmp_path, "{{ messages.__class__.__name__ + '' }}")
    with pytest.raises(InputError, match="unsafe"):
        Tokenizer.load(path).chat([{"role": "user", "content": "a"}])


def test_a_trained_tokenizer_may_read_lower_case_and_has_offsets(tmp_path):
    Tokenizer.train(["The Dog Über", "the café"] * 9, 300, lowercase=True).save(
        tmp_path / "t.model"
    )
    ours, text = Tokenizer.load(tmp_path / "t.model"), "🐕 THE  cafe\u0301 ÜBER"
    assert (
        ours.encode(text) == ours.encode(text.lower())
        and ours.decode(ours(text)) == "🐕 the café über"
    )
    assert [text[a:b] for a, b in ours.offsets(text).numpy()][-4:] == ["THE", "cafe", "ÜBER", ""]


def test_a_text_vectorization_has_offsets():
    words = keras.layers.TextVectorization(vocabulary=["a", "dog"])
    assert Tokenizer.from_keras(words).offsets(["🐕 - Dog!"]).numpy().tolist() == [[[0, 1], [4, 7]]]


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("name", ON_THE_HUB)
def test_a_published_tokenizer_agrees(name):
    path = huggingface_hub.hf_hub_download(name, "tokenizer.json")
    ours, theirs = Tokenizer.load(path), tokenizers.Tokenizer.from_file(path)
    assert disagreements(ours, theirs, real_lines()[::100]) == ([], [])
    ids, offsets = disagreements(ours, theirs, awkward_lines(2000))
    # Where SentencePiece's rules remove a control character, the package may shift its offsets.
    assert ids == [] and [x for x in offsets if not {*"\x01\x1c\x7f"} & {*x}] == []
