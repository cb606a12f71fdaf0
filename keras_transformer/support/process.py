"""Settings that belong to the whole process. The library makes them only when it is asked to."""

import ctypes
import os
import platform
from pathlib import Path

import keras

from keras_transformer.support.common import check_choice

# XLA's newer library keeps the sums, and hands the matrix products back to the older, faster one.
_SUMS_FLAG = "--xla_cpu_experimental_ynn_fusion_type=reduce"
# XLA's own bfloat16 products on a CPU are slower than its float32 ones; oneDNN's are faster.
_ONEDNN_FLAG = "--xla_cpu_experimental_onednn_custom_call=true"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def tune_process(task: str = "train", *, recurrent: bool = False) -> None:
    """Set this process up as the command line does. Call it before making any model or tensor.

    A value that is already in the environment wins. docs/performance.md lists the settings.

    Args:
        task: "train" or "translate".
        recurrent: The model to train has a recurrent layer. This leaves out a setting under which
            a loop takes a minute to compile.
    """
    check_choice("task", task, ("train", "translate"))
    _keep_freed_memory()
    if task == "translate":
        # A decoding step's products are too small to split, so each core takes a batch instead.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    elif _xla_knows_the_flags() and "xla_cpu" not in (given := os.environ.get("XLA_FLAGS", "")):
        flags = (
            [_SUMS_FLAG, _ONEDNN_FLAG] if _cpu_has_bfloat16() and not recurrent else [_SUMS_FLAG]
        )
        os.environ["XLA_FLAGS"] = " ".join([given, *flags]).strip()


def has_fast_bfloat16() -> bool:
    """Whether XLA, in this process and on this CPU, is faster in bfloat16 than in float32."""
    return _ONEDNN_FLAG in os.environ.get("XLA_FLAGS", "") and _cpu_has_bfloat16()


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, so every step would fault their pages in again."""
    chosen = {"MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"} & set(os.environ)
    if platform.libc_ver()[0] == "glibc" and not chosen:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _xla_knows_the_flags() -> bool:
    """XLA aborts on a flag that it does not know, and these may not outlive this release."""
    if keras.backend.backend() != "tensorflow" or platform.machine() != "x86_64":
        return False
    import tensorflow as tf

    return bool(tf.__version__.startswith("2.22."))


def _cpu_has_bfloat16() -> bool:
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "avx512_bf16" in cpu.read_text()
