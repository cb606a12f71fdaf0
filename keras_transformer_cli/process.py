"""Settings that belong to the process, made before TensorFlow starts. The library makes none.

Each gives way to a value that is already in the environment.
"""

import ctypes
import faulthandler
import logging
import os
import platform
import sys
import warnings
from importlib import metadata

from keras_transformer_cli.options import UsageError

_ONEDNN_FLAG = "--xla_cpu_experimental_onednn_custom_call=true"
_XLA_FLAGS = f"{_ONEDNN_FLAG} --xla_cpu_experimental_ynn_fusion_type=reduce"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
# TensorFlow and Keras import these if they can, for 200 MB in all. Translating needs none of them.
_UNUSED_PACKAGES = ("jax", "matplotlib", "pandas", "scipy")


def prepare() -> None:
    """UTF-8 output whatever the locale, and none of TensorFlow's start-up messages."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    ours = os.dup(2)
    sys.stderr = os.fdopen(ours, "w", 1, "utf-8", "backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # Only 0 asks for TensorFlow's messages: a parent process that imported it has set this to 1.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        # Some native messages ignore every log level, so only Python keeps standard error.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        faulthandler.enable(sys.stderr)
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.CRITICAL)
        warnings.simplefilter("ignore", DeprecationWarning)


def tune_for_training() -> None:
    """Give XLA's matrix products to oneDNN, which makes bfloat16 fast on CPUs that have it."""
    # XLA aborts on a flag that it does not know, and these may not outlive this release.
    known = metadata.version("tensorflow").startswith("2.22.") and platform.machine() == "x86_64"
    if known and "xla_cpu" not in os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_XLA_FLAGS}".strip()
    _without_onednn_ops()
    _keep_freed_memory()


def tune_for_recurrence() -> None:
    """Take the products back from oneDNN, at any time before XLA's first use.

    Looking for constant weights, its rewriter runs each loop in XLA's interpreter. That takes a
    minute for each shape of batch, and the step is no faster afterwards.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _XLA_FLAGS in flags:
        os.environ["XLA_FLAGS"] = flags.replace(_ONEDNN_FLAG, "").strip()


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, so every step would fault their pages in again."""
    chosen = {"MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"} & set(os.environ)
    if platform.libc_ver()[0] == "glibc" and not chosen:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Call this after loading a model. Other threads cannot reuse what loading has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def tune_for_translating() -> None:
    """A decoding step's products are too small to split, so each core takes a batch instead."""
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    _without_onednn_ops()
    _keep_freed_memory()
    for name in _UNUSED_PACKAGES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def _without_onednn_ops() -> None:
    """Outside XLA, oneDNN prepares and keeps a plan for each shape, and decoding has thousands."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def argument_text(argument: str) -> str:
    """An argument as UTF-8, whatever the locale made of its bytes."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeError:
        raise UsageError(f"The argument {argument!a} is not UTF-8 text.") from None
