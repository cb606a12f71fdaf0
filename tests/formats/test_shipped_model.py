"""The model in saved_models/."""

import numpy as np
import pytest

from keras_transformer import Translator
from keras_transformer.data import multi30k
from keras_transformer.evaluation import corpus_scores
from keras_transformer.translation.loading import find, load_run
from tests.exporting.stock import checked_graph
from tests.helpers import DATA, SHIPPED, needs_data


@pytest.fixture(scope="module")
def shipped():
    return Translator.load(SHIPPED / "4")


def test_the_shipped_model_is_small_and_translates(shipped):
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) <= 17_000_000
    assert shipped.translate(["Two dogs play in the snow."]) == ["Zwei Hunde spielen im Schnee."]


def test_tf_serving_has_its_ops():
    checked_graph(find(SHIPPED))


def test_it_carries_its_parts():
    model, vocabulary = load_run(SHIPPED)
    assert model.count_params() == 2_716_640 and vocabulary.lexicon is not None


@needs_data
def test_the_shipped_model_keeps_its_validation_bleu(shipped):
    sources, references = zip(*multi30k.read(DATA / "multi30k", "val"), strict=True)
    assert corpus_scores(shipped.translate(sources), references)["bleu"] > 41


@needs_data
@pytest.mark.slow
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
