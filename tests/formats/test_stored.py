"""What users have stored must always open. The folders that these tests read never change."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from keras_transformer import Translator, runs, train
from keras_transformer.data import multi30k, read_table
from keras_transformer.errors import InputError
from keras_transformer.evaluation import corpus_scores
from keras_transformer.exporting import saved_model
from tests.helpers import DATA, SHIPPED, needs_data

HERE = Path(__file__).parent
PAIRS = list(read_table(HERE / "pairs.tsv"))  # the run has learned these by heart
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def test_a_version_1_run_loads_and_exports(tmp_path):
    path = saved_model.add_version(saved_model.graph_of(runs.load(HERE / "run-1")), tmp_path)
    assert Translator.load(path).translate(SOURCES, shortlist=True) == TARGETS


def test_a_version_1_run_resumes(tmp_path):
    run = shutil.copytree(HERE / "run-1", tmp_path / "run")
    settings = runs.read_config(run)["settings"]
    settings["epochs"] += 1
    train(PAIRS * 50, run, validation_pairs=PAIRS, settings=settings)
    *_, before, after = csv.DictReader((run / "history.csv").read_text().splitlines())
    assert int(after["epoch"]) == settings["epochs"]
    assert float(after["loss"]) < 1.1 * float(before["loss"])  # it did not start afresh
    assert Translator.load(run).translate(SOURCES) == TARGETS
    assert runs.read_config(run)["settings"]["softmax_size"] is None  # though the preset has one


def test_a_setting_that_a_stored_run_lacks_is_held_to_its_default(tmp_path):
    run = shutil.copytree(HERE / "run-1", tmp_path / "run")
    config = runs.read_config(run)
    del config["settings"]["consistency_weight"]
    runs.write_config(run, config)
    settings = config["settings"] | {"consistency_weight": 2}
    with pytest.raises(InputError, match=r"`consistency_weight` was 0\.0 and is now 2"):
        train(PAIRS * 50, run, validation_pairs=PAIRS, settings=settings)


@pytest.fixture(scope="module")
def shipped():
    return Translator.load(SHIPPED / "2")


def test_the_shipped_model_is_small_and_translates(shipped):
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) <= 15_000_000
    assert shipped.translate(["Two dogs play in the snow."]) == ["Zwei Hunde spielen im Schnee."]


@needs_data
def test_the_shipped_model_keeps_its_validation_bleu(shipped):
    sources, references = zip(*multi30k.read(DATA / "multi30k", "val"), strict=True)
    assert corpus_scores(shipped.translate(sources), references)["bleu"] > 41


@needs_data
def test_the_shipped_model_scores_true_pairs_above_mismatched_ones(shipped):
    sources, references = zip(*multi30k.read(DATA / "multi30k", "val"), strict=True)
    true = np.array(shipped.score(sources, references))
    other_source = np.array(shipped.score(np.roll(sources, 1), references))
    other_reference = np.array(shipped.score(sources, np.roll(references, 1)))
    lengths = np.char.str_len(references)
    shares = {
        "another source": np.mean(true > other_source),
        "another reference": np.mean(true > other_reference),
        "a character": np.mean(true / lengths > other_reference / np.roll(lengths, 1)),
    }
    print(shares)
    assert shares["another source"] >= 0.98 and shares["a character"] >= 0.98
    assert shares["another reference"] >= 0.95  # a short wrong text can beat a long right one
