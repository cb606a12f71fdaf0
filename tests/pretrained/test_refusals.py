import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from keras_transformer.errors import InputError
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.training.importing import import_checkpoint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no config.json"),
        ({"config.json": "{"}, "not valid JSON"),
        ({"config.json": '{"model_type": "bart"}'}, "is a 'bart' model"),
        ({"config.json": '{"model_type": "t5"}'}, "lacks 'vocab_size'"),
    ],
)
def test_an_unusable_checkpoint_is_refused_and_nothing_is_written(
    tmp_path, tokenizer, files, message
):
    tokenizer.save(tmp_path / "spiece.model")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        import_checkpoint(str(tmp_path), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pytorch_model.bin", r"(?s)pickle.*save_pretrained"),
        ("model.safetensors", "is damaged"),
        ("tf_model.h5", "is damaged"),
    ],
)
def test_weights_that_cannot_be_read_are_refused(tmp_path, name, message):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / name).write_text("x")
    with pytest.raises(InputError, match=message):
        Checkpoint(str(tmp_path)).load()


def test_every_tensor_and_setting_is_accounted_for(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"buckets": 64}))
    save_file(
        {"a": np.ones(2), "b": np.zeros(2), "extra": np.ones(1)}, tmp_path / "model.safetensors"
    )
    checkpoint = Checkpoint(str(tmp_path))
    checkpoint.load()
    for call, message in (
        (lambda: checkpoint.take("c"), "lacks the tensor c"),
        (lambda: checkpoint.take_tied("a", "b"), "should be equal"),
        (checkpoint.require_all_taken, "no known use: extra"),
        (lambda: checkpoint.require(buckets=32), "buckets=64"),
    ):
        with pytest.raises(InputError, match=message):
            call()
