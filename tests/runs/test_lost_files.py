"""Whichever one file of a run is lost, the commands recover, or print a step that works."""

import os
import re
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from keras_transformer import Translator, train
from keras_transformer.data import demo
from keras_transformer.errors import InputError
from keras_transformer.runs import RunFolder
from keras_transformer.training.epochs import Epochs
from keras_transformer.translation.loading import load_run
from keras_transformer_cli.main import app

pytestmark = pytest.mark.slow
TRAINING, VALIDATION, _ = ([example[:2] for example in split] for split in demo.splits())
each_loss = pytest.mark.parametrize(
    "lose",
    [os.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)],
    ids=["gone", "cut"],
)


def damaged_copies(run, lose, folder):
    for number, file in enumerate(sorted(filter(os.path.isfile, run.rglob("*")))):
        copy = shutil.copytree(run, folder / f"run {number}")
        lose(copy / file.relative_to(run))
        yield file.relative_to(run), copy


def train_again(run):
    train(TRAINING, run, validation_pairs=VALIDATION)


class Resumed(Exception):
    pass


@pytest.fixture
def stop_once_resumed(monkeypatch):
    def stop(self, trainer, batches):
        raise Resumed(int(trainer.optimizer.iterations))

    monkeypatch.setattr(Epochs, "run", stop)


@each_loss
@pytest.mark.usefixtures("stop_once_resumed")
def test_a_finished_run_still_gives_its_model(demo_run, unseen, lose, tmp_path):
    history, last = RunFolder(demo_run).read_history(), max(demo_run.glob("checkpoints/*"))
    for file, run in damaged_copies(demo_run, lose, tmp_path):
        if file.parts[0] == "saved_model":
            try:
                translator = Translator.load(run)
            except InputError as error:
                (command,) = re.findall("keras-transformer (export .*)", str(error))
                CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
                translator = Translator.load(run)
            assert translator.translate([unseen[0].source]) == [unseen[0].target], file
            continue
        assert load_run(run).vocabulary.lexicon and RunFolder(run).read_history() == history, file
        if file.name == last.name:  # the last epoch is trained again
            with pytest.raises(Resumed):
                train_again(run)
            continue
        train_again(run)
        assert RunFolder(run).has_model_file
        for name in ("config.json", "tokenizer.model", "shortlist.npz", "history.csv"):
            assert (run / name).read_bytes() == (demo_run / name).read_bytes(), file


@each_loss
@pytest.mark.usefixtures("stop_once_resumed")
def test_an_interrupted_run_goes_on(demo_run, lose, tmp_path):
    ignore = shutil.ignore_patterns("model.keras", "saved_model")
    folder = RunFolder(shutil.copytree(demo_run, tmp_path / "interrupted", ignore=ignore))
    folder.update_config(settings=folder.read_config().settings | {"epochs": 7}, exported_step=None)
    *_, before, last = sorted(folder.path.glob("checkpoints/*"))
    for file, run in damaged_copies(folder.path, lose, tmp_path):
        with pytest.raises(InputError, match="Run its `train` command again"):
            Translator.load(run)
        with pytest.raises(Resumed) as stop:
            train_again(run)
        expected = before if file.name == last.name else last
        assert stop.value.args == (int(expected.stem.removeprefix("step-")),), file


@each_loss
@pytest.mark.parametrize("name", ["config.json", "tokenizer.model"])
def test_a_run_without_spares_says_what_it_has_lost(stored_runs, lose, name):
    run = stored_runs / "muon-stopped"
    lose(run / name)
    with pytest.raises(InputError, match=f"(?s){name}.*new folder"), RunFolder(run).locked():
        RunFolder(run).read_vocabulary()


def test_a_file_that_was_changed_is_refused_with_the_way_back(demo_run, tokenizer, tmp_path):
    run = shutil.copytree(demo_run, tmp_path / "run")
    tokenizer.save(run / "tokenizer.model")
    with pytest.raises(InputError, match="is not the tokenizer") as refusal:
        train_again(run)
    shutil.copy(re.search("Copy (.*) over it", str(refusal.value))[1], run)
    train_again(run)
