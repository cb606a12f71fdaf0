"""What a SavedModel carries, and loading it wherever it lies."""

import multiprocessing
import shutil

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer import Translator, export
from keras_transformer.errors import InputError
from keras_transformer.exporting import contents, saved_model
from keras_transformer.models import Transformer
from keras_transformer.plots import from_run
from keras_transformer.runs import RunFolder
from keras_transformer.translation import loading
from tests.helpers import SMALL, scramble


@pytest.fixture
def exported(demo_run, tmp_path):
    """Away from its run, under a name that reads as a pattern."""
    return shutil.copytree(demo_run / "saved_model" / "1", tmp_path / "mdl[1]")


def test_it_gives_back_the_runs_weights_tokenizer_and_shortlist(demo_run, exported):
    run, found = RunFolder(demo_run).load(), loading.load_run(exported)
    assert found.model.get_config() == run.model.get_config()
    np.testing.assert_equal(found.model.get_weights(), run.model.get_weights())
    np.testing.assert_equal(found.vocabulary.lexicon, run.vocabulary.lexicon)
    assert found.vocabulary.tokenizer.model == run.vocabulary.tokenizer.model
    assert found.vocabulary.tokenizer.metadata.longest == run.vocabulary.tokenizer.metadata.longest


def test_it_is_drawn_and_loaded_from_a_folder_with_brackets(exported, translator):
    text = "the small dog sees a red bird"
    translation, maps = from_run.attention_maps(loading.load_run(exported), text)
    assert [translation] == Translator.load(exported).translate([text])
    assert [translation] == translator.translate([text]) and maps["cross"].keys[1] == "small"


@pytest.mark.slow
def test_a_second_export_answers_as_the_first_and_keeps_its_prefix_and_prose(tokenizer, tmp_path):
    model = scramble(Transformer(tokenizer.vocabulary_size, **SMALL | {"num_layers": 1}))
    first = tmp_path / "first[1]"
    export(model, tokenizer.replace(task_prefix="translate:"), first, prose=False)
    second = saved_model.add_version(loading.load_run(first), tmp_path / "again")
    assert contents.read_description(second).prose is False
    scores = [Translator.load(path).score(["a dog"], ["hundo"]) for path in (first, second)]
    assert scores[0] == scores[1]


def test_an_export_of_the_first_release_names_its_run(stored_runs):
    with pytest.raises(InputError, match="Name the run folder"):
        loading.load_run(stored_runs / "muon-finished" / "saved_model")


@pytest.mark.parametrize("name", ["assets.extra/parts.json", "variables/variables.index"])
def test_a_file_that_is_cut_short_is_called_damaged(exported, name):
    (exported / name).write_bytes((exported / name).read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        loading.load_run(exported)


def test_a_keras_file_is_told_apart_from_a_saved_model(demo_run):
    with pytest.raises(InputError, match=r"without its tokenizer.*from_model"):
        Translator.load(demo_run / "model.keras")


def test_a_forked_child_is_refused_and_does_not_hang(demo_run, translator):
    context = multiprocessing.get_context("fork")
    messages = context.SimpleQueue()

    def child():
        for use in (lambda: translator.translate(["a dog"]), lambda: Translator.load(demo_run)):
            with pytest.raises(InputError, match="spawn") as refusal:
                use()
            messages.put(str(refusal.value))

    process = context.Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0 and not messages.empty()


@pytest.mark.parametrize(("visible", "listed"), [([], ""), (["b"], "1"), (["a", "b"], "0,1")])
def test_the_session_sees_only_the_visible_gpus(monkeypatch, visible, listed):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a", "b"])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    config = loading._session_config()
    assert config.device_count["GPU"] == len(visible)
    assert config.gpu_options.visible_device_list == listed
