"""`.keras` files that a release stored answer as they did. make_*.py describe them."""

import keras
import numpy as np
import pytest

from keras_transformer import layers
from keras_transformer.models import Transformer
from keras_transformer.support.backends import take_rows
from keras_transformer.support.common import Masking
from tests.formats.archives import RELEASES, read_json
from tests.helpers import close, tensor

CALLS, TRAINED = (
    {release: read_json(release, "models", name) for release in RELEASES}
    for name in ("calls", "trained")
)

pytestmark = pytest.mark.filterwarnings("ignore:.*[Mm]ask")  # some were wired to lose theirs


def each(stored):
    cases = [(release, name) for release in RELEASES for name in stored[release]]
    return pytest.mark.parametrize(("release", "name"), cases)


def as_input(rows):
    x = np.array(rows)
    return tensor(x.astype({"i": "int32", "f": "float32", "U": object}[x.dtype.kind]))


def inputs_of(call):
    if isinstance(call["inputs"], dict):
        return {name: as_input(rows) for name, rows in call["inputs"].items()}
    inputs = tuple(map(as_input, call["inputs"]))
    return inputs if len(inputs) > 1 else inputs[0]


def check(model, calls):
    for call in calls:
        outputs = keras.tree.flatten(model(inputs_of(call)))
        for output, expected in zip(outputs, call["outputs"], strict=True):
            # Processors round differently, by a share of a sum's largest terms, not of its result.
            scale = max(1.0, float(np.abs(expected).max()) / 10)
            close(np.array(output) / scale, np.array(expected) / scale)


@each(CALLS)
@pytest.mark.usefixtures("no_collecting")
def test_a_stored_model_answers_as_it_did(stored_models, release, name):
    check(keras.saving.load_model(stored_models / f"{name}.keras"), CALLS[release][name])


@each(
    {
        "0.1.0": ["transformer-paper", "translator", "lost_by_add", "segments"],
        "0.2.0": ["language-pads-with-its-end", "found_again", "flattened", "text-prefixed"],
    }
)
def test_it_still_does_once_saved_again(stored_models, release, name, tmp_path):
    keras.saving.load_model(stored_models / f"{name}.keras").save(tmp_path / "again.keras")
    check(keras.saving.load_model(tmp_path / "again.keras"), CALLS[release][name])


@pytest.mark.parametrize("release", RELEASES)
def test_stored_weights_load_into_a_new_model(stored_models, release):
    model = Transformer(12, num_layers=1, hidden_dim=8, num_heads=2, intermediate_dim=6)
    model.load_weights(stored_models / "transformer-paper.weights.h5")
    call = CALLS[release]["transformer-paper"][0]
    close(model(inputs_of(call))[3], np.array(call["outputs"][0][3]))  # the row with no padding


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_stored_tokenizer_keeps_its_prefix_and_its_ids(stored_models, release):
    from keras_transformer import Tokenizer

    tokenizer = Tokenizer.load(stored_models / "tokenizer.model")
    texts, ids, decoded = read_json(release, "models", "tokenized").values()
    assert tokenizer.encode(texts) == ids and tokenizer.decode(ids) == decoded


@each(TRAINED)
@pytest.mark.slow
def test_a_compiled_model_goes_on_training_as_it_would_have(
    stored_models, release, name, monkeypatch
):
    # These releases gave an embedding a sparse gradient, of which Keras's Adam squares each use of
    # an id apart. tests/layers/test_embeddings.py holds today's update to the paper's.
    monkeypatch.setattr("keras_transformer.layers.embedding.take_rows_densely", take_rows)
    model = keras.saving.load_model(stored_models / f"{name}.keras")
    assert int(model.optimizer.iterations) == 2
    expected = TRAINED[release][name]
    x, labels = inputs_of(CALLS[release][name][0]), np.array(expected["labels"])
    history = model.fit(x, labels, epochs=2, shuffle=False, verbose=0).history
    for key, values in expected["history"].items():
        close(np.array(history[key]), np.array(values), 1e-4)
    real = labels != 0
    close(keras.ops.convert_to_numpy(model(x))[real], np.array(expected["logits"])[real], 1e-4)


class Flattening(keras.Model):
    """It makes its layers itself, loses their mask, and reads their outputs at padding."""

    def __init__(self):
        super().__init__()
        self.embedding, self.block = layers.TokenEmbedding(12, 8), layers.EncoderBlock(6, 2)

    def call(self, ids):
        x = self.embedding(ids)
        return self.block(x) + self.block(x * 2)


def test_a_subclass_learns_from_its_weights_that_it_was_stored(tmp_path):
    import h5py

    ids, path = np.array([[5, 6, 0]]), tmp_path / "model.weights.h5"
    model = Flattening()
    with pytest.raises(ValueError, match="padding"):
        model(ids)
    model.save_weights(path)
    with h5py.File(path, "a") as file:  # as the releases wrote it
        del file["block/vars/masking"]
    for _ in range(2):
        model.block.masking = Masking.STRICT
        model.load_weights(path)
        assert keras.ops.convert_to_numpy(model(ids))[0, 2].all()
        model.save_weights(path)
