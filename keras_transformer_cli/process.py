"""Settings that belong to the process, made before TensorFlow starts. The library makes none.

Each gives way to a value that is already in the environment.
"""

import faulthandler
import logging
import os
import sys
import warnings

from keras_transformer_cli.options import UsageError

_XLA_ONEDNN = "--xla_cpu_experimental_onednn_custom_call"


def prepare() -> None:
    """UTF-8 output whatever the locale, and none of TensorFlow's start-up messages."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    ours = os.dup(2)
    sys.stderr = open(ours, "w", 1, "utf-8", "backslashreplace")  # noqa: SIM115
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        # Some native messages ignore every log level, so only Python keeps standard error.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        faulthandler.enable(sys.stderr)
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.CRITICAL)
        warnings.simplefilter("ignore", DeprecationWarning)


def tune_for_training() -> None:
    """Give XLA's matrix products to oneDNN, which makes bfloat16 fast on CPUs that have it."""
    flags = os.environ.get("XLA_FLAGS", "")
    if _XLA_ONEDNN not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_XLA_ONEDNN}=true".strip()


def tune_for_translating() -> None:
    """A decoding step's products are too small to split, so each core takes a batch instead."""
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def argument_text(argument: str) -> str:
    """An argument as UTF-8, whatever the locale made of its bytes."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeError:
        raise UsageError(f"The argument {argument!a} is not UTF-8 text.") from None
