"""`.keras` files that release 0.1.0 stored answer as they did. make_fixtures.py describes them."""

import json
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_transformer.models import Transformer
from tests.helpers import close, tensor

ARCHIVE = Path(__file__).parent / "models.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    CALLS, TRAINED = (
        json.load(archive.extractfile(f"{name}.json")) for name in ("calls", "trained")
    )

pytestmark = pytest.mark.filterwarnings("ignore:.*[Mm]ask")  # some were wired to lose theirs


def inputs_of(call):
    if isinstance(call["inputs"], dict):
        return {name: tensor(np.array(rows, "int32")) for name, rows in call["inputs"].items()}
    inputs = tuple(tensor(np.array(rows, "int32")) for rows in call["inputs"])
    return inputs if len(inputs) > 1 else inputs[0]


def check(model, calls):
    for call in calls:
        outputs = keras.tree.flatten(model(inputs_of(call)))
        for output, expected in zip(outputs, call["outputs"], strict=True):
            # Processors round differently, by a share of a sum's largest terms, not of its result.
            scale = max(1.0, float(np.abs(expected).max()) / 100)
            close(output / scale, np.array(expected) / scale)


@pytest.mark.parametrize("name", CALLS)
def test_a_stored_model_answers_as_it_did(stored_models, name):
    check(keras.saving.load_model(stored_models / f"{name}.keras"), CALLS[name])


@pytest.mark.parametrize("name", ["transformer-paper", "translator", "lost_by_add", "segments"])
def test_it_still_does_once_saved_again(stored_models, name, tmp_path):
    keras.saving.load_model(stored_models / f"{name}.keras").save(tmp_path / "again.keras")
    check(keras.saving.load_model(tmp_path / "again.keras"), CALLS[name])


def test_stored_weights_load_into_a_new_model(stored_models):
    model = Transformer(12, num_layers=1, hidden_dim=8, num_heads=2, intermediate_dim=6)
    model.load_weights(stored_models / "transformer-paper.weights.h5")
    call = CALLS["transformer-paper"][0]
    close(model(inputs_of(call))[3], np.array(call["outputs"][0][3]))  # the row with no padding


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.slow
def test_a_compiled_model_goes_on_training_as_it_would_have(stored_models, name):
    model, expected = keras.saving.load_model(stored_models / f"{name}.keras"), TRAINED[name]
    assert int(model.optimizer.iterations) == 2
    x, labels = inputs_of(CALLS[name][0]), np.array(expected["labels"])
    history = model.fit(x, labels, epochs=2, shuffle=False, verbose=0).history
    for key, values in expected["history"].items():
        close(np.array(history[key]), np.array(values), 1e-4)
    real = labels != 0
    close(keras.ops.convert_to_numpy(model(x))[real], np.array(expected["logits"])[real], 1e-4)
