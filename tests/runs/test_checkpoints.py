import errno

import keras
import numpy as np
import pytest

from keras_transformer.errors import InputError
from keras_transformer.models import Transformer
from keras_transformer.runs import names
from keras_transformer.runs.checkpoints import Checkpoints
from keras_transformer.runs.progress import Progress
from keras_transformer.runs.settings import Recipe, resolve
from tests.helpers import SMALL


@pytest.fixture
def model():
    return Transformer(11, **SMALL | {"num_layers": 1})


@pytest.fixture
def save(model, tmp_path):
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.weights)

    def save(step, **progress):
        model.embedding.embeddings.assign(np.full((11, 16), step))
        save.checkpoints.save(Progress(step, **progress), model, optimizer)

    save.checkpoints = Checkpoints(tmp_path)
    save.restore = lambda: save.checkpoints.restore(model, optimizer)
    return save


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:2000] + bytes(9) + data[2009:],
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(save, model, tmp_path, capsys, damage):
    save(1), save(2), save(3)
    newest = max(tmp_path.iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    assert save.restore().step == 2 == model.get_weights()[0].mean()
    assert newest.name in capsys.readouterr().err


def test_a_run_never_starts_afresh_over_checkpoints_that_it_cannot_read(save, tmp_path):
    save(1), save(2)
    older, newest = sorted(tmp_path.iterdir())
    newest.write_bytes(b"")
    assert save.checkpoints.latest_progress().step == 1
    older.write_bytes(b"")
    with pytest.raises(InputError, match="No checkpoint in"):
        save.restore()


def test_the_best_and_those_to_average_are_kept_and_no_more(save, tmp_path):
    for step in range(1, 8):
        save(step, history=[{"step": 1}], best_epoch=1, scheduled=[step - 1, step])
    assert sorted(int(path.stem[5:]) for path in tmp_path.iterdir()) == [1, 5, 6, 7]
    average, name = save.checkpoints.choose(Progress(scheduled=[6, 7]), Recipe(export="average"))
    assert average.arrays["model/embedding.embeddings"].mean() == 6.5
    assert "last 2 checkpoints" in name and "5 asked for" in name


def test_a_checkpoint_of_another_shape_is_refused(save):
    save(1)
    other, optimizer = Transformer(12, **SMALL | {"num_layers": 1}), keras.optimizers.SGD()
    with pytest.raises(InputError, match=r"no model/embedding.embeddings of shape \(12, 16\)"):
        save.checkpoints.restore(other, optimizer)


@pytest.mark.parametrize("kind", ["adam", "muon", "sgd"])
@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_every_variable_of_an_optimizer_is_named_after_its_weight(kind, dtype):
    model = Transformer(11, **SMALL | {"num_layers": 1}, normalization="batch", dtype=dtype)
    optimizer = resolve(None, {"optimizer": kind}).optimizer(model, 10)
    named, weights = names.optimizer_variables(optimizer, model), names.model_weights(model)
    assert list(map(id, named.values())) == list(map(id, optimizer.variables))
    for name, variable in named.items():
        if name.startswith(("momentum/", "velocity/")):
            assert variable.name.startswith(weights[name.split("/")[1]].path.replace("/", "_"))


def test_a_failed_write_leaves_the_last_checkpoint(save, tmp_path, monkeypatch):
    def fill_the_disk(path, **arrays):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    save(1)
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError):
        save(2)
    assert len(list(tmp_path.iterdir())) == 1 and save.restore().step == 1


def test_patience_counts_epochs_since_the_best():
    progress = Progress(step=50, history=[{}] * 5, best_epoch=3)
    assert [progress.limits_reached(Recipe(patience=n)) for n in (2, 3)] == [["patience"], []]
    assert progress.limits_reached(Recipe(epochs=5, max_steps=50)) == ["epochs", "max_steps"]
