import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text

from keras_transformer import Tokenizer, Translator, beam_search, export, runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks, saved_model
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.server.versions import Versions
from keras_transformer.translation import loading
from tests.exporting.stock import checked_graph, served, unlisted_ops
from tests.helpers import SMALL

pytestmark = pytest.mark.filterwarnings("ignore:.*were cut")
TEXTS = ["a dog", "the red bird sees this cat", "🐕"]
BARE = """
import json, sys, tensorflow as tf, tensorflow_text
loaded = [tf.saved_model.load(path) for path in sys.argv[2:]]
text = tf.constant(json.loads(sys.argv[1]))
answers = [m.signatures["serving_default"](text=text) for m in loaded]
assert not any(name.startswith("keras_transformer") for name in sys.modules)
print(json.dumps([[text.decode() for text in answer["translation"].numpy()] for answer in answers]))
"""


def bare(*paths):
    """Each export's translations by `tf.saved_model.load`, whose optimiser must not warn."""
    command = [sys.executable, "-c", BARE, json.dumps(TEXTS), *paths]
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr[-3000:]
    assert not re.findall("Error in PredictCost|Skipping loop optimization", result.stderr)
    return json.loads(result.stdout)


def penalties(tokenizer):
    """An export writes no stray byte and no unknown piece, where `beam_search` may."""
    return np.array(
        [-99.0 * name.startswith("<") for name in tokenizer.piece_names()], "float32"
    ) * (np.arange(tokenizer.vocabulary_size) != tokenizer.end_id)


def unsized(tokenizer):
    """With no record of its texts' lengths, an export caps its output as `beam_search` does."""
    return tokenizer.replace(metadata=type(tokenizer.metadata)())


def searched(model, tokenizer, target_tokenizer):
    """The last of the texts has no letter, and so is copied."""
    ids, _ = beam_search(model, tokenizer.encode(TEXTS[:-1]))
    return [*(text.strip() for text in target_tokenizer.decode(ids)), TEXTS[-1]]


def check_export(path, model, expected):
    run = served(path, model)
    answer = run("serving_default", text=TEXTS)
    assert set(answer) == {"translation", "score", "truncated"}
    assert answer["translation"] == expected
    assert run("serving_default", text=np.array([], object))["score"] == []
    with pytest.raises(tf.errors.InvalidArgumentError, match="`n` must be"):
        run("alternatives", text=TEXTS, n=[0])


def test_tf_serving_has_the_ops_of_a_runs_export(demo_run):
    checked_graph(loading.find(demo_run))


def test_ops_that_need_icus_data_are_told_from_those_that_do_not():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def rewrite(texts):
        forms = [tensorflow_text.normalize_utf8(texts, form) for form in ("NFC", "NFKC")]
        recoded = [tf.strings.unicode_transcode(texts, x, "UTF-8") for x in ("UTF-8", "SJIS")]
        return forms, recoded, tensorflow_text.case_fold_utf8(texts)

    assert unlisted_ops(rewrite.get_concrete_function().graph.as_graph_def()) == {
        "CaseFoldUTF8",
        "NormalizeUTF8(normalization_form=NFKC)",
        "UnicodeTranscode(input_encoding=SJIS,output_encoding=UTF-8)",
    }


@pytest.mark.slow
def test_a_runs_export_is_complete(demo_run, translator, tmp_path):
    shutil.copytree(demo_run / "saved_model" / "1", tmp_path / "moved")
    check_export(
        tmp_path / "moved", runs.RunFolder(demo_run).load().model, translator.translate(TEXTS)
    )


@pytest.mark.slow
@pytest.mark.parametrize("preset", RecurrentSeq2Seq.presets)
def test_a_recurrent_export_is_complete(preset, tokenizer, tmp_path):
    keras.utils.set_random_seed(0)
    model = RecurrentSeq2Seq.from_preset(
        preset, tokenizer.vocabulary_size, hidden_dim=8, embedding_dim=4
    )
    table, norm = model.embedding.embeddings, model.output_norm  # channel 0 becomes a bias
    table.assign(np.column_stack([penalties(tokenizer) / 99, table.numpy()[:, 1:]]))
    norm.set_weights([np.array([0.0, 1, 1, 1]), np.array([99.0, 0, 0, 0])])
    export(model, unsized(tokenizer), tmp_path / "written", prose=True)
    path = (tmp_path / "written").rename(tmp_path / "moved")
    expected = searched(model, tokenizer, tokenizer)
    check_export(path, model, expected)
    assert bare(path) == [expected]

    runner = Versions(path).current.runner  # as the server loads it, and warms it up
    assert all(signature._has_run for signature in runner._graph.signatures.values())
    translator = Translator.load(path)
    assert translator.translate(["a"], prefixes=["hun"])[0].startswith("hun")
    assert (
        len(translator.alternatives(["a"], n=3)[0]) == 3 and translator.score(["a"], ["b"])[0] < 0
    )
    if preset == "seq2seq":
        with pytest.raises(InputError, match="no attention"):
            translator.align(["a"], ["b"])
    else:
        assert translator.align(["a"], ["b c"]) == [[(0, 0), (0, 1)]]
    with pytest.raises(InputError, match="no shortlist"):
        translator.translate(["a"], shortlist=True)


@pytest.mark.slow
def test_tf_serving_has_the_ops_of_a_model_like_t5(t5_like_tokenizer, tmp_path):
    options = {"normalization": "rms", "positions": "relative", "activation": "geglu"}
    ids = {"start_id": 0, "end_id": 1}
    model = Transformer(80, **SMALL | {"num_layers": 1}, **options, **ids, use_bias=False)
    export(model, t5_like_tokenizer.replace(task_prefix="go: "), tmp_path, prose=True)
    checked_graph(tmp_path)


@pytest.mark.slow
def test_two_exports_in_one_bare_process_keep_their_own_vocabularies(
    demo_run, translator, tokenizer, tmp_path
):
    korean = unsized(Tokenizer.train(["나는 집에 간다"], 300))
    sizes = {
        "vocabulary_size": tokenizer.vocabulary_size,
        "target_vocabulary_size": korean.vocabulary_size,
    }
    options = SMALL | {"num_layers": 1, "output_bias": True}
    keras.utils.set_random_seed(0)
    model = Transformer(**sizes, **options, dtype="mixed_float16")
    model.logit_bias.assign(penalties(korean))
    export(model, tokenizer, tmp_path, target_tokenizer=korean, prose=True)
    expected = [
        searched(saved_model.in_float32(model), tokenizer, korean),
        translator.translate(TEXTS),
    ]
    paths = [tmp_path, demo_run / "saved_model" / "1"]
    assert bare(*paths, tmp_path) == [*expected, expected[0]]


def test_an_export_refuses_a_used_folder_and_the_wrong_tokenizer(tokenizer, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="will not be overwritten"):
        export(Transformer(tokenizer.vocabulary_size, **SMALL), tokenizer, tmp_path)
    with pytest.raises(InputError, match="400 pieces, but the model has 50"):
        export(Transformer(50, **SMALL), tokenizer, tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocabulary_size": 8000}, "400 pieces, but the model has 8000"),
        ({"vocabulary_size": 500}, "400 pieces, but the model has 500"),
        ({"vocabulary_size": 400, "target_vocabulary_size": 400}, "needs `target_tokenizer`"),
        ({"vocabulary_size": 400, "start_id": 1}, "pad, start and end ids"),
    ],
)
def test_a_tokenizer_that_the_model_was_not_trained_with_is_refused(
    tokenizer, tmp_path, options, message
):
    with pytest.raises(InputError, match=message):
        export(Transformer(**options, **SMALL), tokenizer, tmp_path)


def test_a_published_or_rounded_matrix_keeps_its_spare_ids(tokenizer, t5_like_tokenizer):
    checks.require_size("source", tokenizer, 448)
    checks.require_size("source", t5_like_tokenizer, 80 + 128)
    with pytest.raises(InputError, match="80 pieces"):
        checks.require_size("source", t5_like_tokenizer, 8000)


def test_weights_that_are_not_finite_are_refused(tokenizer, tmp_path):
    model = Transformer(tokenizer.vocabulary_size, **SMALL)
    model.weights[5].assign(model.weights[5] * np.nan)
    with pytest.raises(InputError, match="NaN"):
        export(model, tokenizer, tmp_path)


def test_the_newest_complete_version_is_found_by_number(tmp_path):
    for name in ("2", "10", "11", ".draft-1-12"):
        (tmp_path / name).mkdir()
        if name != "11":
            (tmp_path / name / "saved_model.pb").touch()
    assert loading.find(tmp_path) == tmp_path / "10"


def test_only_one_thread_makes_a_signatures_first_run():
    events = []

    def run(fetches, feeds):
        events.append("start")
        time.sleep(0.05)
        events.append("end")
        return {}

    signature = loading._Signature(SimpleNamespace(run=run), SimpleNamespace(inputs={}, outputs={}))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: signature(), range(3)))
    assert events[:2] == ["start", "end"] and len(events) == 6
