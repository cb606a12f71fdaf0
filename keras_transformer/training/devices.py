"""Where a run computes, and in what precision."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.runs.settings import Recipe
from keras_transformer.support import process

_NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")


class Cluster(NamedTuple):
    strategy: tf.distribute.Strategy
    worker: int = 0  # worker 0 is the chief, and the only one that writes
    workers: int = 1

    @property
    def is_chief(self) -> bool:
        return self.worker == 0


def find_cluster() -> Cluster:
    """The machines in `TF_CONFIG`; else every GPU, or every logical CPU, if there are several."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs, task = config.get("cluster", {}), config.get("task", {})
        chiefs = len(jobs.get("chief", []))
        workers = chiefs + len(jobs.get("worker", []))
        worker = task["index"] + chiefs * (task["type"] == "worker") if workers > 1 else 0
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"TF_CONFIG must be JSON with a `cluster` and a `task`: {error!r}."
        ) from error
    if workers > 1:
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy(), worker, workers)
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return Cluster(tf.distribute.MirroredStrategy())
    cpus = tf.config.list_logical_devices("CPU")
    if len(cpus) > 1 and not tf.config.list_logical_devices("GPU"):  # the caller has split the CPU
        return Cluster(tf.distribute.MirroredStrategy([cpu.name for cpu in cpus]))
    return Cluster(tf.distribute.get_strategy())


def micro_batch_tokens(recipe: Recipe) -> int:
    """How much of a batch to take in one pass. Few passes are faster, and need more memory."""
    if recipe.micro_batch_tokens:
        return recipe.micro_batch_tokens
    tokens = 4096 if tf.config.get_visible_devices("GPU") else 2304
    return tokens // 2 if recipe.consistency_weight else tokens


def choose_precision(setting: str) -> str:
    """ "auto" is mixed bfloat16 where that is faster, and float32 elsewhere."""
    if setting != "auto":
        return setting
    if gpus := _gpus():  # NVIDIA's have had bfloat16 since Ampere
        is_faster = all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in gpus)
    else:
        is_faster = process.has_fast_bfloat16()
    return "mixed_bfloat16" if is_faster else "float32"


def describe_devices() -> str:
    """What will compute and, on a machine with NVIDIA's driver, why that is not a GPU."""
    if gpus := _gpus():
        return f"Training on {', '.join(gpu.get('device_name', 'a GPU') for gpu in gpus)}."
    if not _NVIDIA_DRIVER.exists():
        return "Training on the CPU."
    if tf.config.list_physical_devices("GPU"):
        reason = "this program has hidden the GPUs"
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        reason = f"CUDA_VISIBLE_DEVICES is {visible!r}"
    elif not tf.test.is_built_with_cuda():
        reason = "this build of TensorFlow has no CUDA"
    else:
        reason = (
            "TensorFlow could not start CUDA. If its libraries are missing, run `pip install "
            '".[cuda]"` in the project\'s folder. TF_CPP_MIN_LOG_LEVEL=0 shows what failed'
        )
    return f"Training on the CPU, although this machine has NVIDIA's driver: {reason}."


def _gpus() -> list[dict[str, Any]]:
    visible = tf.config.get_visible_devices("GPU")
    return [tf.config.experimental.get_device_details(gpu) for gpu in visible]
