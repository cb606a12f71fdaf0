"""What `train` leaves, and what it refuses, short of starting another long process."""

import csv
import json
import shutil
import signal

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from keras_transformer import export, runs, train
from keras_transformer.data import demo
from keras_transformer.errors import InputError
from keras_transformer.exporting import saved_model
from keras_transformer.models import LanguageModel
from keras_transformer.runs.settings import RECIPES
from keras_transformer.training.validation import Validation

TRAINING, VALIDATION, _ = ([example[:2] for example in split] for split in demo.splits())


def again(run, pairs=TRAINING, **changes):
    settings = runs.RunFolder(run).read_config().settings | changes
    train(pairs, run, validation_pairs=VALIDATION, settings=settings)


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(demo_run, tmp_path):
    return shutil.copytree(demo_run, tmp_path / "run")


def test_a_run_leaves_its_files_and_says_what_it_read(demo_run):
    names = {
        "config.json",
        "model.keras",
        "tokenizer.model",
        "shortlist.npz",
        "history.csv",
        "checkpoints",
        "logs",
        "saved_model",
        "spare",
    }
    assert {path.name for path in demo_run.iterdir()} == names
    rows = list(csv.DictReader((demo_run / "history.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == list("123456")
    tokenizer = runs.RunFolder(demo_run).read_vocabulary().tokenizer
    assert {int(row["target_tokens"]) for row in rows} == {
        sum(map(len, tokenizer.encode(t for _, t in TRAINING)))
    }
    assert float(rows[-1]["val_bleu"]) > 95 and float(rows[-1]["loss"]) < float(rows[0]["loss"])
    assert {"epoch/val_bleu", "step/loss"} <= set(
        EventAccumulator(str(demo_run / "logs")).Reload().Tags()["tensors"]
    )
    for log in (demo_run / "logs").iterdir():
        assert VALIDATION[0][0].encode() not in log.read_bytes()
    assert demo_run.with_suffix(".log").read_text().startswith("Read 6,000 pairs")


def test_a_finished_run_is_left_alone(run, capsys):
    before = contents(run)
    again(run)
    assert "has finished training. To continue it, raise `epochs`." in capsys.readouterr().err
    shutil.rmtree(run / "checkpoints")
    again(run)
    with pytest.raises(InputError, match="no checkpoint to continue from"):
        again(run, epochs=7)
    assert contents(run).items() <= before.items()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dropout": 0.2}, "`dropout` was 0.1 and is now 0.2"),
        ({"epochs": 2}, "`epochs` was 6"),
        ({"pairs": TRAINING[1:]}, "training data changed"),
    ],
)
def test_another_run_in_the_same_folder_is_refused(run, changes, message):
    before = contents(run)
    with pytest.raises(InputError, match=message):
        again(run, **changes)
    assert contents(run) == before


def test_a_run_in_use_and_a_folder_of_other_things_are_refused(run, tmp_path):
    with runs.RunFolder(run).locked(), pytest.raises(InputError, match="Another process"):
        again(run)
    with pytest.raises(InputError, match="is not a run"):
        train(TRAINING, tmp_path)


@pytest.mark.parametrize(
    ("pairs", "settings", "message"),
    [
        ([], {}, "corpus is empty"),
        ([("a", " ")] * 3, {}, "all 3 pairs have an empty side"),
        (TRAINING[:1], {}, "only 1 pair"),
        (TRAINING[:50], {"max_length": 3}, "longer than `max_length`"),
        (TRAINING[:50], {"num_heads": 3}, "3 heads do not divide the width, 128"),
        (TRAINING[:50], {"hidden_dim": 1_000_000}, "parameters, whose training needs over"),
    ],
)
def test_a_run_that_cannot_start_leaves_nothing(tmp_path, pairs, settings, message):
    with pytest.raises(InputError, match=message):
        train(pairs, tmp_path / "run", settings={"num_layers": 1, **settings})
    assert not (tmp_path / "run").exists()


def test_a_run_goes_on_from_its_stored_settings_whatever_the_preset_says(run, monkeypatch, capsys):
    monkeypatch.setitem(RECIPES, "tiny", {"weight_decay": 0.123})
    train(TRAINING, run, validation_pairs=VALIDATION)
    assert "has finished training" in capsys.readouterr().err
    with pytest.raises(InputError, match="the model was a Transformer"):
        train(TRAINING, run, validation_pairs=VALIDATION, preset="luong")


def test_a_run_stores_numbers_for_auto_and_keeps_them(run, capsys):
    folder = runs.RunFolder(run)
    settings = folder.read_config().settings
    assert (settings["warmup_steps"], settings["weight_decay"]) == (200, 0.6)
    folder.update_config(settings=settings | {"warmup_steps": 9, "weight_decay": 0.123})
    again(run, warmup_steps="auto", weight_decay="auto", vocabulary_size="auto")
    assert "has finished training" in capsys.readouterr().err


@pytest.fixture
def no_saved_model(monkeypatch):
    monkeypatch.setattr(saved_model, "add_version", lambda graph, folder: folder)


def embeddings(run, step=None):
    if step is None:
        return runs.RunFolder(run).load().model.embedding.embeddings.numpy()
    return np.load(run / "checkpoints" / f"step-{step:08}.npz")["model/embedding.embeddings"]


def test_with_the_best_checkpoint_cut_short_the_best_whole_one_is_exported(
    run, no_saved_model, capsys
):
    folder = runs.RunFolder(run)
    progress = folder.checkpoints.latest_progress()
    first, before, last = (progress.history[index] for index in (0, -2, -1))
    first["val_bleu"], before["val_bleu"], progress.best_epoch = 102, 101, 1
    newest = run / "checkpoints" / f"step-{last['step']:08}.npz"
    np.savez(newest, **dict(np.load(newest), progress=json.dumps(vars(progress))))
    (run / "checkpoints" / f"step-{first['step']:08}.npz").write_bytes(newest.read_bytes()[:999])
    (run / "model.keras").unlink()
    again(run)
    assert "Exported epoch 5, the best whose checkpoint is whole" in capsys.readouterr().err
    assert np.array_equal(embeddings(run), embeddings(run, before["step"]))

    again(run, export="last")
    assert "Exported the last epoch" in capsys.readouterr().err
    assert np.array_equal(embeddings(run), embeddings(run, last["step"]))


@pytest.mark.slow
def test_ctrl_c_saves_patience_stops_and_the_best_epoch_is_exported(tmp_path, monkeypatch):
    validate, weights = Validation.__call__, []

    def best_in_the_second_epoch(self):
        scores, example = validate(self)
        weights.append(self.model.get_weights()[0])
        if len(weights) == 4:
            signal.raise_signal(signal.SIGINT)
        return scores | {"val_bleu": float(len(weights) == 2)}, example

    monkeypatch.setattr(Validation, "__call__", best_in_the_second_epoch)
    settings = {"num_layers": 1, "hidden_dim": 8, "vocabulary_size": 400, "optimizer": "sgd"}
    settings |= {"patience": 2, "positions": "learned", "learned_length": 24, "max_length": 24}
    validation = [VALIDATION[0], ("dog " * 30, "hundo")]  # longer than the model's positions
    with pytest.raises(KeyboardInterrupt):
        train(TRAINING[:60], tmp_path, validation_pairs=validation, settings=settings)
    train(TRAINING[:60], tmp_path, validation_pairs=validation, settings=settings)
    exported = runs.RunFolder(tmp_path).load().model.get_weights()[0]
    assert [np.array_equal(exported, epoch) for epoch in weights] == [False, True, False, False]


@pytest.mark.slow
def test_a_saved_model_is_fine_tuned_as_its_run_is(demo_run, tmp_path, capsys):
    settings, parents = {"max_steps": 2, "augment": True}, [demo_run / "saved_model", demo_run]
    train(TRAINING[:300], tmp_path / "tuned", init_from=parents[0], settings=settings)
    assert "more from them" in capsys.readouterr().err
    assert runs.RunFolder(tmp_path / "tuned").read_history()["val_bleu"][-1] > 80
    train(TRAINING[:300], tmp_path / "tuned", init_from=parents[1], settings=settings)
    assert "has finished training" in capsys.readouterr().err  # so the parent is the same


@pytest.mark.slow
def test_a_saved_language_model_is_not_taken_for_a_translator(tokenizer, tmp_path):
    model = LanguageModel(tokenizer.vocabulary_size, num_layers=1, hidden_dim=8, num_heads=2)
    export(model, tokenizer, tmp_path / "served")
    with pytest.raises(InputError, match="holds a LanguageModel"):
        train(TRAINING, tmp_path / "tuned", init_from=tmp_path / "served")
