"""Writing files and folders so that a reader sees all of one, or none."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_transformer.errors import InputError

DRAFT_PREFIX = ".draft-"


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write. It replaces `path` once it is complete and on the disk."""
    draft = _draft(path)
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It becomes `path`, which must be new or empty, once complete."""
    require_unused(path)
    draft = _draft(path.resolve())
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in filter(Path.is_file, draft.rglob("*")):
            _sync(file)
        draft.rename(path.resolve())  # fails, and does not overwrite, if `path` has filled since
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists, and will not be overwritten. Name a new folder.")


def _draft(path: Path) -> Path:
    return path.with_name(f"{DRAFT_PREFIX}{os.getpid()}-{path.name}")


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
