"""Where a run computes, and in what precision."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.runs.settings import Recipe

# XLA's own bfloat16 products on a CPU are slower than its float32 ones; oneDNN's are faster.
_ONEDNN_FLAG = "--xla_cpu_experimental_onednn_custom_call=true"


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
    tokens = 4096 if tf.config.list_physical_devices("GPU") else 2304
    return tokens // 2 if recipe.consistency_weight else tokens


def choose_precision(setting: str) -> str:
    """ "auto" is mixed bfloat16 on a CPU where that is faster, and float32 elsewhere."""
    if setting != "auto":
        return setting
    cpu = Path("/proc/cpuinfo")
    faster = (
        _ONEDNN_FLAG in os.environ.get("XLA_FLAGS", "")
        and not tf.config.list_physical_devices("GPU")
        and cpu.exists()
        and "avx512_bf16" in cpu.read_text()
    )
    return "mixed_bfloat16" if faster else "float32"
