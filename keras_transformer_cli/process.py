"""What a command sets up before it imports TensorFlow. The rest is the library's `tune_process`.

Each setting gives way to a value that is already in the environment.
"""

import ctypes
import faulthandler
import logging
import os
import platform
import subprocess
import sys
import warnings

from keras_transformer_cli.options import UsageError

# TensorFlow and Keras import these if they can, for 200 MB in all. Translating needs none of them.
_UNUSED_PACKAGES = ("jax", "matplotlib", "pandas", "scipy")

# Copies its input, less the notes that native code prints whatever the log level.
_WITHOUT_NOTES = r"""
import os, re, sys
for line in sys.stdin.buffer:
    if not re.match(rb"I\d{4} |WARNING: All log messages before|\S+ LOG\(INFO\) ", line):
        os.write(2, line)
"""


def prepare() -> None:
    """UTF-8 output whatever the locale, and none of TensorFlow's start-up messages."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.stderr = os.fdopen(os.dup(2), "w", 1, "utf-8", "backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # Only 0 asks for TensorFlow's messages: a parent process that imported it has set this to 1.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        _filter_native_messages()
        faulthandler.enable(sys.stderr)
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.CRITICAL)
        warnings.simplefilter("ignore", DeprecationWarning)


def _filter_native_messages() -> None:
    """The filter is a process, since a thread would die in the abort that follows a fatal error.

    It ends with its input. In a session of its own, Ctrl-C does not reach it.
    """
    reader, writer = os.pipe()
    command = [sys.executable, "-I", "-S", "-c", _WITHOUT_NOTES]
    subprocess.Popen(command, stdin=reader, stdout=subprocess.DEVNULL, start_new_session=True)
    os.dup2(writer, 2)
    os.close(reader)
    os.close(writer)


def tune_for_training() -> None:
    """`train` calls `tune_process` itself, once it knows the kind of model."""
    _without_onednn_ops()


def tune_for_translating() -> None:
    _without_onednn_ops()
    for name in _UNUSED_PACKAGES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    from keras_transformer import tune_process

    tune_process("translate")


def _without_onednn_ops() -> None:
    """Outside XLA, oneDNN prepares and keeps a plan for each shape, and decoding has thousands."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def return_freed_memory() -> None:
    """Call this after loading a model. Other threads cannot reuse what loading has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def argument_text(argument: str) -> str:
    """An argument as UTF-8, whatever the locale made of its bytes."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeError:
        raise UsageError(f"The argument {argument!a} is not UTF-8 text.") from None
