import errno

import keras
import numpy as np
import pytest

from keras_transformer.errors import InputError
from keras_transformer.models import Transformer
from keras_transformer.runs.settings import Recipe
from keras_transformer.training.checkpoints import Checkpoints, Progress, latest_progress
from keras_transformer.training.epochs import limits_reached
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
        save.checkpoints.save(Progress(step, **progress))

    save.checkpoints = Checkpoints(tmp_path, model, optimizer)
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
    assert save.checkpoints.restore().step == 2 == model.get_weights()[0].mean()
    assert newest.name in capsys.readouterr().err


def test_a_run_never_starts_afresh_over_checkpoints_that_it_cannot_read(save, tmp_path):
    save(1), save(2)
    older, newest = sorted(tmp_path.iterdir())
    newest.write_bytes(b"")
    assert latest_progress(tmp_path).step == 1
    older.write_bytes(b"")
    with pytest.raises(InputError, match="No checkpoint in"):
        save.checkpoints.restore()


def test_the_best_and_those_to_average_are_kept_and_no_more(save, tmp_path):
    for step in range(1, 8):
        save(step, history=[{"step": 1}], best_epoch=1, scheduled=[step - 1, step])
    assert sorted(int(path.stem[5:]) for path in tmp_path.iterdir()) == [1, 5, 6, 7]
    assert save.checkpoints.mean_weights([6, 7])[0].mean() == 6.5


def test_a_failed_write_leaves_the_last_checkpoint(save, tmp_path, monkeypatch):
    def fill_the_disk(path, **arrays):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    save(1)
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError):
        save(2)
    assert len(list(tmp_path.iterdir())) == 1 and save.checkpoints.restore().step == 1


def test_patience_counts_epochs_since_the_best():
    progress = Progress(step=50, history=[{}] * 5, best_epoch=3)
    assert [limits_reached(progress, Recipe(patience=n)) for n in (2, 3)] == [["patience"], []]
    assert limits_reached(progress, Recipe(epochs=5, max_steps=50)) == ["epochs", "max_steps"]
