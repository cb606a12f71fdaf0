"""The package as users get it: installed, and run from outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, set_flags

pytestmark = pytest.mark.processes


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_trains_and_translates(source, tmp_path, unseen):
    def run(*command):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    uv, package = (sys.executable, "-m", "uv"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", ".", ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(*uv, "venv", "--python", sys.executable, "env")
    run(*uv, "pip", "install", "--python", "env", "--constraint", ROOT / "constraints.txt", package)
    command = "env/bin/keras-transformer"
    run(
        command,
        "train",
        "--dataset",
        "demo",
        "--out",
        "run",
        *set_flags(num_layers=1, hidden_dim=32, vocabulary_size=600, epochs=2),
    )
    assert len(run(command, "translate", "run", unseen[0].source).split()) > 1
    assert len(list(tmp_path.glob("env/lib/*/site-packages/keras_transformer/*/*.html"))) == 2
