"""Taking charge of a run folder: new, to be resumed, or to be left alone."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.files import DRAFT_PREFIX
from keras_transformer.runs.settings import Recipe, Settings, defaults

_INPUTS = {
    "training": "the training data",
    "validation": "the validation data",
    "parent": "the model to fine-tune",
}
_EXTENDABLE = ("epochs", "max_steps", "patience")  # raising one of these lets a run go on


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for this process alone. The lock goes with the process, however that ends."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the run.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another process is training in {folder}.") from None
        _clear_leftovers(folder)
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()  # succeeds only if the run failed before it wrote anything
    finally:
        os.close(descriptor)


def _clear_leftovers(folder: Path) -> None:
    """Remove what a killed process was still writing; refuse a folder of other things."""
    drafts = [*folder.glob(f"{DRAFT_PREFIX}*"), *folder.glob(f"*/{DRAFT_PREFIX}*")]
    if not runs.is_run(folder) and set(folder.iterdir()) - set(drafts):
        raise InputError(
            f"{folder} already exists and is not a run, so it will not be overwritten. Name a new "
            "folder."
        )
    for draft in drafts:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def newer_settings(folder: Path) -> dict[str, Any]:
    """The defaults of settings added since a run began. They hold, whatever its preset says now."""
    stored = runs.read_config(folder).get("settings") if runs.is_run(folder) else None
    return {key: value for key, value in Recipe() if stored and key not in stored}


def require_same_run(folder: Path, settings: Settings, digests: dict[str, Any]) -> None:
    """Refuse to go on with a run under other data or settings, naming what differs."""
    config = runs.read_config(folder)
    if "settings" not in config:
        raise InputError(
            f"{folder} holds an imported model. Fine-tune it with --init-from, into a new folder."
        )
    differences = [
        f"{name} changed" for key, name in _INPUTS.items() if config["digests"][key] != digests[key]
    ]
    if config["model"] != settings.model_class.__name__:
        differences.append(f"the model was a {config['model']}")
    recorded = defaults(settings.model_class) | config["settings"]
    for key, now in settings.flat().items():
        before = recorded[key]
        extended = key in _EXTENDABLE and before is not None and (now is None or now > before)
        if now != before and not extended:
            differences.append(f"`{key}` was {before!r} and is now {now!r}")
    if differences:
        raise InputError(
            f"{folder} already holds a different run, which will not be overwritten: "
            f"{'; '.join(differences)}. Repeat its command to continue it, or name a new folder."
        )
