"""Run folders of each release open, and go on as they would have. make_*.py describe them."""

import json
import shutil

import keras
import numpy as np
import pytest

from keras_transformer import Tokenizer, Translator, train
from keras_transformer.compat import runs as migration
from keras_transformer.data import read_table
from keras_transformer.errors import InputError
from keras_transformer.exporting import saved_model
from keras_transformer.models import Transformer
from keras_transformer.runs import RunFolder, names
from keras_transformer.runs.settings import resolve
from keras_transformer.tokenizers.metadata import treatment
from keras_transformer.translation.token_counts import PieceCounter
from tests.formats.archives import HERE, RELEASES, read_json
from tests.helpers import close

PAIRS = list(read_table(HERE / "pairs.tsv"))
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
EXPECTED = {release: read_json(release, "runs", "expected") for release in RELEASES}
ORDERS = read_json("0.1.0", "models", "orders")
every_release = pytest.mark.parametrize("release", RELEASES)


def go_on(run, release, name, **options):
    validation = EXPECTED[release].get("validation", PAIRS)
    options = EXPECTED[release][name]["options"] | options
    train(PAIRS * 50, run, validation_pairs=validation, **options)


@pytest.mark.filterwarnings("ignore:.* were cut")
@every_release
def test_a_saved_model_answers_as_it_did(stored_runs, release):
    translator = Translator.load(stored_runs / "muon-finished" / "saved_model" / "1")
    assert translator.translate(SOURCES) == EXPECTED[release]["muon"]["translations"]
    close(
        np.array(translator.score(SOURCES, TARGETS)), np.array(EXPECTED[release]["muon"]["scores"])
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["muon", "adam"])
@every_release
def test_a_finished_run_scores_as_it_did(stored_runs, release, name):
    model, vocabulary = RunFolder(stored_runs / f"{name}-finished").load()
    translator = Translator(saved_model.task_of(model, *vocabulary))
    close(np.array(translator.score(SOURCES, TARGETS)), np.array(EXPECTED[release][name]["scores"]))


@every_release
def test_a_tokenizer_gives_the_ids_that_it_did(stored_runs, release):
    texts, ids = EXPECTED[release]["tokenizer"].values()
    assert Tokenizer.load(stored_runs / "tokenizer.model").encode(texts) == ids


@every_release
def test_an_imported_run_loads(stored_runs):
    model, vocabulary = RunFolder(stored_runs / "marian-imported").load()
    assert model.pad_id == vocabulary.target_tokenizer.pad_id == model.vocabulary_size - 1


def test_an_imported_marian_model_loses_its_pad_piece_and_nothing_else(stored_runs):
    folder = RunFolder(stored_runs / "marian-imported")
    inputs = np.array([[5, 6, 0]]), np.array([[folder.load().model.start_id, 7]])
    before, after = (model(inputs) for model in (folder.stored_model(), folder.load().model))
    assert np.array(keras.ops.softmax(before))[..., -1].min() > 1e-3
    close(keras.ops.softmax(after)[..., :-1], keras.ops.softmax(before[..., :-1]))


@every_release
def test_the_pieces_of_a_bare_saved_model_can_be_counted(stored_runs):
    run = stored_runs / "muon-finished"
    expected = list(map(len, Tokenizer.load(run / "tokenizer.model").encode(TARGETS)))
    assert PieceCounter(run / "saved_model")(SOURCES, TARGETS) == expected


@pytest.mark.parametrize("name", ["muon", "adam"])
@every_release
def test_a_finished_run_is_left_alone_and_its_checkpoints_give_its_model(
    stored_runs, release, name, capsys
):
    run = stored_runs / f"{name}-finished"
    config, expected = (run / "config.json").read_bytes(), RunFolder(run).load().model
    go_on(run, release, name)
    assert (
        "has finished" in capsys.readouterr().err and (run / "config.json").read_bytes() == config
    )
    (run / "model.keras").unlink()
    found = RunFolder(run).load().model
    assert {**found.get_config(), "name": ""} == {**expected.get_config(), "name": ""}
    for ours, theirs in zip(found.get_weights(), expected.get_weights(), strict=True):
        close(ours, theirs, 1e-6)


def test_another_tokenizer_of_the_same_size_is_refused(stored_runs):
    run = stored_runs / "muon-finished"
    shutil.copy(stored_runs / "adam-finished" / "tokenizer.model", run)
    with pytest.raises(InputError, match="is not the tokenizer"):
        RunFolder(run).load()


@pytest.mark.parametrize("name", ORDERS)
def test_the_migration_knows_the_old_order_of_every_option(stored_models, name):
    model = keras.saving.load_model(stored_models / f"{name}.keras")
    weights, seeds = migration.order_of_creation(type(model).__name__, model.get_config())
    assert weights == ORDERS[name]["weight"]
    assert seeds == [seed.replace(".state", "_state") for seed in ORDERS[name]["seed"]]
    assert {*weights, *seeds} == set(names.model_variables(model))


@pytest.mark.parametrize("optimizer", ["muon", "adam", "sgd"])
def test_it_knows_the_variables_of_every_optimizer(stored_models, optimizer):
    config = keras.saving.load_model(stored_models / "transformer-batch.keras").get_config()
    model = Transformer.from_config(config | {"dtype": "mixed_float16"})
    settings = resolve(None, {"optimizer": optimizer, "precision": "mixed_float16"})
    old = migration._optimizer_order(settings.flat(), ORDERS["transformer-batch"]["weight"])
    assert set(old) == set(names.optimizer_variables(settings.optimizer(model, 9), model))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["muon", "adam"])
@every_release
def test_a_run_stopped_mid_epoch_ends_where_it_would_have(stored_runs, release, name, monkeypatch):
    monkeypatch.setattr(saved_model, "add_version", lambda graph, folder: folder)
    stopped, finished = (RunFolder(stored_runs / f"{name}-{x}") for x in ("stopped", "finished"))
    assert stopped.checkpoints.latest_progress().epoch_step > 0
    go_on(stopped.path, release, name)
    for column in ("step", "loss", "val_loss"):
        close(*(np.array(run.read_history()[column]) for run in (stopped, finished)), 1e-4)
    source, target = stopped.read_vocabulary().tokenizers
    inputs = source(np.array(SOURCES)), target(np.array(TARGETS))
    real = np.array(inputs[1]) > 0
    close(*(np.array(run.load().model(inputs))[real] for run in (stopped, finished)), 1e-3)
    assert json.loads((stopped.path / "config.json").read_text())["format_version"] == 3


@every_release
def test_a_run_that_fine_tunes_knows_its_parent(stored_runs, release, monkeypatch):
    def arrive(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("keras_transformer.training.preparation.tokenize", arrive)
    run, parent = stored_runs / "tuned-stopped", RunFolder(stored_runs / "muon-finished")
    with pytest.raises(KeyboardInterrupt):
        go_on(run, release, "tuned", init_from=parent.path)
    model = parent.load().model
    model.embedding.embeddings.assign_add(np.ones(model.embedding.embeddings.shape))
    parent.write_model(model)
    with pytest.raises(InputError, match="the model to fine-tune changed"):
        go_on(run, release, "tuned", init_from=parent.path)


@every_release
def test_a_stored_run_is_still_prose_though_it_names_no_languages(stored_runs):
    for name in ("adam-finished", "marian-imported"):
        assert treatment(RunFolder(stored_runs / name).read_vocabulary().tokenizer) == "prose"
