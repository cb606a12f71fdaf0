"""Small things that many tests use. None needs TensorFlow."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SHIPPED = ROOT / "saved_models" / "multi30k-en-de"
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"the real data is not at {DATA}")

SMALL = {"num_layers": 2, "hidden_dim": 16, "num_heads": 4, "intermediate_dim": 24}


def array(tensor):
    return keras.ops.convert_to_numpy(tensor)


def tensor(values):
    return keras.ops.convert_to_tensor(values)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(array(actual), array(expected), atol=tolerance, rtol=tolerance)


def softmax(scores):
    exp = np.exp(scores - scores.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def scramble(layer, scale=0.1):
    """Move every weight off its starting value, so that zero biases and unit gains hide nothing."""
    for index, weight in enumerate(layer.trainable_weights):
        weight.assign(array(weight) + scale * normal(*weight.shape, seed=index))
    for weight in layer.non_trainable_weights:  # batch norm's; at 1 they would normalise nothing
        if weight.name == "moving_variance":
            weight.assign(4 + array(weight))
    return layer


def gradient(function, x):
    """The gradient of a scalar function, on whichever backend is in use."""
    return array(keras.ops.grad(function)(tensor(x)))


def python(code, *arguments, **options):
    """Run code in a new process, and return what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


COMMAND = [sys.executable, "-m", "keras_transformer_cli"]


def cli(*arguments, status=0, **options):
    """Run the command in a new process, and require its exit status."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
    assert result.returncode == status, result.stderr[-3000:]
    return result


def set_flags(**settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
