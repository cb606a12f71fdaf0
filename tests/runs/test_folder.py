import json
import shutil
import zipfile

import numpy as np
import pytest

from keras_transformer.errors import InputError
from keras_transformer.runs import RunFolder, Vocabulary
from keras_transformer.runs import folder as folder_module


@pytest.fixture
def folder(demo_run, tmp_path):
    return RunFolder(shutil.copytree(demo_run, tmp_path / "run [1]"))


def start_like(run, folder, vocabulary=None):
    config = run.read_config()
    with folder.locked():
        plan = config.preset, config.parsed_settings(), config.digests, config.total_steps
        folder.create_trained(vocabulary or run.read_vocabulary(), *plan)


def test_a_deleted_model_is_rebuilt_from_the_checkpoints(folder, capsys):
    expected = folder.load().model
    zipfile.ZipFile(folder.path / "model.keras", "w").close()
    with pytest.raises(InputError, match=r"model\.keras cannot be loaded"):
        folder.load()
    (folder.path / "model.keras").unlink()
    found = folder.load().model
    assert folder.has_model and "takes the best epoch" in capsys.readouterr().err
    assert all(map(np.array_equal, found.get_weights(), expected.get_weights()))
    shutil.rmtree(folder.path / "checkpoints")
    with pytest.raises(InputError, match="no checkpoint is left"):
        folder.load()


@pytest.mark.parametrize("name", ["tokenizer.model", "target_tokenizer.model"])
def test_another_runs_tokenizer_is_refused(folder, tokenizer, name):
    tokenizer.save(folder.path / name)
    with pytest.raises(InputError, match=f"{name} is not the tokenizer"):
        folder.load()


def test_a_config_that_lacks_a_key_or_has_a_wrong_one_is_refused_by_name(folder):
    path = folder.path / "config.json"
    whole = json.loads(path.read_text())

    def refused(config, message):
        path.write_text(json.dumps(config))
        with pytest.raises(InputError, match=message):
            folder.read_config()

    for key in whole.keys() - {"exported_step", "first_format_version"}:
        refused({k: v for k, v in whole.items() if k != key}, key)
    for key in whole["settings"]:
        refused(whole | {"settings": {k: v for k, v in whole["settings"].items() if k != key}}, key)
    refused(whole | {"settings": whole["settings"] | {"epochs": "many"}}, "`epochs` cannot be")
    refused(whole | {"format_version": 99}, "format version 99")
    refused([], "is damaged")


def test_a_start_that_was_killed_is_begun_again(folder, tmp_path, tokenizer, monkeypatch):
    killed, write = tmp_path / "killed", folder_module._write_config

    def photograph(*arguments):
        shutil.copytree(tmp_path / "first", killed)
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(folder_module, "_write_config", photograph)
        start_like(folder, RunFolder(tmp_path / "first"))
    assert (killed / "tokenizer.model").exists() and not RunFolder(killed).is_run
    start_like(folder, RunFolder(killed), Vocabulary(tokenizer))
    assert {path.name for path in killed.iterdir()} == {"config.json", "tokenizer.model", "spare"}


def test_a_tokenizer_that_may_be_someones_own_is_never_overwritten(folder, tmp_path, tokenizer):
    new = RunFolder(tmp_path / "new")
    new.path.mkdir()
    tokenizer.save(new.path / "tokenizer.model")
    with pytest.raises(InputError, match="is not a run"):
        start_like(folder, new)
    start_like(folder, new, Vocabulary(tokenizer))
    assert new.is_run


def test_a_full_disk_at_the_start_leaves_nothing(folder, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(folder_module, "_write_config", fill_the_disk)
    with pytest.raises(OSError):
        start_like(folder, RunFolder(tmp_path / "new"))
    assert not (tmp_path / "new").exists()
