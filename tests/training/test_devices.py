"""No GPU is needed: these stand in for what TensorFlow reports of one."""

import pytest

from keras_transformer.training import devices

AMPERE = {"device_name": "A100", "compute_capability": (8, 0)}
TURING = {"device_name": "T4", "compute_capability": (7, 5)}


@pytest.mark.parametrize(
    ("gpus", "precision"),
    [([AMPERE], "mixed_bfloat16"), ([AMPERE, TURING], "float32"), ([{}], "float32")],
)
def test_bfloat16_is_chosen_where_every_gpu_has_it(monkeypatch, gpus, precision):
    monkeypatch.setattr(devices, "_gpus", lambda: gpus)
    assert devices.choose_precision("auto") == precision
    assert devices.choose_precision("mixed_float16") == "mixed_float16"


def test_a_run_names_its_device_and_says_why_a_gpu_is_idle(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_gpus", lambda: [AMPERE, TURING])
    assert devices.describe_devices() == "Training on A100, T4."
    monkeypatch.setattr(devices, "_gpus", list)
    monkeypatch.setattr(devices, "_NVIDIA_DRIVER", tmp_path / "version")
    assert devices.describe_devices() == "Training on the CPU."

    (tmp_path / "version").touch()
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [])
    monkeypatch.setattr("tensorflow.test.is_built_with_cuda", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert 'pip install ".[cuda]"' in devices.describe_devices()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "CUDA_VISIBLE_DEVICES is '-1'" in devices.describe_devices()
