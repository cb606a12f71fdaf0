"""Runs that are killed, split over devices, or starved of disk, each in processes of their own."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from keras_transformer import Translator, runs
from keras_transformer.data import demo
from tests.helpers import COMMAND, DATA, cli, needs_data, set_flags

pytestmark = pytest.mark.processes
SMALL = set_flags(
    num_layers=1,
    hidden_dim=16,
    intermediate_dim=16,
    vocabulary_size=500,
    max_validation_pairs=8,
    precision="float32",
)


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "pairs.tsv").write_text(
        "".join(f"{e.source}\t{e.target}\n" for e in demo.examples(1500))
    )
    return ["train", "--pairs", str(tmp_path / "pairs.tsv"), *SMALL]


def newest_step(run):
    return max((int(path.stem[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def stop_at(step, command, run, how):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while newest_step(run) < step:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(how)
        return process.stderr.read(), process.wait()


def assert_same_weights(one, other, tolerance):
    for a, b in zip(
        *(runs.RunFolder(run).load().model.get_weights() for run in (one, other)), strict=True
    ):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0)


def history(run):
    rows = csv.DictReader((run / "history.csv").read_text().splitlines())
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def test_a_run_that_is_stopped_again_and_again_ends_as_one_left_alone(arguments, tmp_path):
    arguments += [
        "--epochs",
        "2",
        *set_flags(batch_tokens=120, checkpoint_steps=10, export="average"),
    ]
    alone, run = tmp_path / "alone", tmp_path / "run"
    assert "Held out 8 for validation" in cli(*arguments, "--out", alone).stderr
    epoch, command = int(history(alone)[0]["step"]), [*COMMAND, *arguments, "--out", run]

    stop_at(30, command, run, signal.SIGKILL)
    assert newest_step(run) < epoch
    messages, status = stop_at(70, command, run, signal.SIGTERM)
    assert status == 143 and f"Saved at update {newest_step(run)}" in messages
    stop_at(epoch + 30, command, run, signal.SIGKILL)
    assert newest_step(run) < 2 * epoch
    newest = max(run.glob("checkpoints/step-*"))
    os.truncate(newest, newest.stat().st_size // 2)
    assert "Going back to the one before" in cli(*command[3:]).stderr

    assert history(run) == history(alone)
    assert_same_weights(run, alone, 1e-6)
    cli(*command[3:], "--epochs", "3")
    assert history(run)[:2] == history(alone) and len(history(run)) == 3
    assert (run / "saved_model" / "2").exists()


def test_a_loss_that_is_not_finite_exports_nothing(arguments, tmp_path):
    result = cli(
        *arguments,
        "--out",
        tmp_path / "run",
        *set_flags(optimizer="sgd", learning_rate=1e30),
        status=2,
    )
    assert "stopped being finite" in result.stderr and "Traceback" not in result.stderr
    assert not {"saved_model", "model.keras"} & {path.name for path in (tmp_path / "run").iterdir()}


def in_namespace(flag, script, *arguments):
    has_tools = shutil.which("unshare") and shutil.which("ip")
    if not has_tools or subprocess.run(["unshare", "-r", flag, "true"]).returncode:
        pytest.skip("this needs Linux namespaces, and `ip`")
    command = ["unshare", "-r", flag, "sh", "-c", script, "sh", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_a_full_disk_gives_a_message_and_the_run_goes_on_later(arguments, tmp_path):
    (tmp_path / "disk").mkdir()
    arguments += set_flags(
        epochs=1, batch_tokens=480, checkpoint_steps=2, export="average", average_checkpoints=20
    )
    script = 'disk=$1; shift; mount -t tmpfs -o size=2m none "$disk" && "$@"; '
    script += 'echo "status $?"; cp -r "$disk/run" "$disk/.."'
    result = in_namespace(
        "-m", script, tmp_path / "disk", *COMMAND, *arguments, "--out", tmp_path / "disk" / "run"
    )
    assert result.stdout == "status 75\n" and "is full" in result.stderr, result.stderr
    assert "Continuing from update" in cli(*arguments, "--out", tmp_path / "run").stderr


TWO_DEVICES = """
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from keras_transformer_cli.main import main
main()
"""
TWO_WORKERS = """
import json, os, pathlib, subprocess, sys, time
run, command = pathlib.Path(sys.argv[-1]), sys.argv[1:]

def start():
    cluster = {"worker": ["127.0.0.1:23456", "127.0.0.1:23457"]}
    tasks = [{"type": "worker", "index": index} for index in (0, 1)]
    configs = [json.dumps({"cluster": cluster, "task": task}) for task in tasks]
    return [subprocess.Popen(command, env=os.environ | {"TF_CONFIG": config}) for config in configs]

chief, other = start()
while not list(run.glob("checkpoints/step-*")) and chief.poll() is None:
    time.sleep(0.005)
other.kill()
print(json.dumps([chief.wait(), [worker.wait() for worker in start()]]))
"""


def test_devices_workers_and_accumulation_give_one_devices_updates(arguments, tmp_path):
    arguments += set_flags(
        epochs=1,
        batch_tokens=600,
        checkpoint_steps=3,
        optimizer="sgd",
        learning_rate=0.1,
        dropout=0,
    )
    cli(*arguments, "--out", tmp_path / "one")

    split = [
        sys.executable,
        "-c",
        TWO_DEVICES,
        *arguments,
        *set_flags(micro_batch_tokens=100),
        "--out",
        tmp_path / "replicas",
    ]
    assert "2 replicas" in subprocess.run(split, capture_output=True, text=True, check=True).stderr
    assert_same_weights(tmp_path / "replicas", tmp_path / "one", 1e-5)

    # Workers listen on every interface, so they get a network that has only loopback.
    result = in_namespace(
        "-n",
        'ip link set lo up && exec "$@"',
        sys.executable,
        "-c",
        TWO_WORKERS,
        *COMMAND,
        *arguments,
        "--out",
        tmp_path / "workers",
    )
    assert json.loads(result.stdout) == [75, [0, 0]], result.stderr
    assert "another worker was lost" in result.stderr and "Continuing from update" in result.stderr
    assert_same_weights(tmp_path / "workers", tmp_path / "one", 1e-5)


def test_the_default_recipe_learns_on_two_replicas(arguments, tmp_path):
    # The preset's own sample would hold all of this small vocabulary.
    flags = set_flags(epochs=2, batch_tokens=600, softmax_size=160)
    arguments += [*flags, "--out", tmp_path / "run"]
    subprocess.run([sys.executable, "-c", TWO_DEVICES, *arguments], check=True)
    first, second = (float(row["val_loss"]) for row in history(tmp_path / "run"))
    assert second < first < np.log(500)


def test_fine_tuning_starts_from_the_parent(demo_run, arguments, tmp_path, unseen):
    (tmp_path / "tune.toml").write_bytes(
        "\ufeffmax_steps = 2\r\nprecision = 'mixed_float16'\r\nconsistency_weight = 1\r\n".encode()
    )
    cli(
        *arguments[:3],
        "--init-from",
        demo_run,
        "--config",
        tmp_path / "tune.toml",
        "--out",
        tmp_path / "run",
    )
    assert history(tmp_path / "run")[0]["step"] == "2"
    assert Translator.load(tmp_path / "run").translate([unseen[0].source]) == [unseen[0].target]
    old, new = (
        runs.RunFolder(run).read_vocabulary().lexicon.likely for run in (demo_run, tmp_path / "run")
    )
    assert all(set(before) <= set(after) for before, after in zip(old, new, strict=True))


@needs_data
def test_a_recurrent_model_learns_to_answer_in_hangul_from_tatoeba(tmp_path):
    settings = set_flags(
        hidden_dim=32,
        embedding_dim=32,
        vocabulary_size=600,
        target_vocabulary_size=2000,
        max_length=16,
        batch_tokens=400,
        epochs=3,
    )
    result = cli(
        "train",
        "--pairs",
        DATA / "tatoeba" / "kor.txt",
        "--preset",
        "luong",
        *settings,
        "--out",
        tmp_path,
    )
    assert "Read 3,798 pairs" in result.stderr and "longer than `max_length`" in result.stderr
    assert re.search("[가-힣]", cli("translate", tmp_path, "I go home.").stdout)
