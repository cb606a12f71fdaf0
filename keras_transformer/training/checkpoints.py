"""Checkpoints: every variable of a run and its progress, in one file that is whole or absent."""

import dataclasses
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.files import atomic_file
from keras_transformer.progress import notice

_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, OSError)


@dataclasses.dataclass
class Progress:
    """How far a run has come."""

    step: int = 0  # updates since the run began
    epoch_step: int = 0  # this and the next three count from the start of the epoch under way
    loss_sum: float = 0.0
    target_tokens: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # a row an epoch
    best_epoch: int = 0
    # The latest checkpoints that were due. Those that an interruption made are not among them,
    # so that it cannot change which ones are averaged.
    scheduled: list[int] = dataclasses.field(default_factory=list)

    @property
    def best_step(self) -> int:
        return int(self.history[self.best_epoch - 1]["step"]) if self.best_epoch else 0

    @property
    def needed(self) -> set[int]:
        """The steps whose checkpoints this one relies on."""
        return {self.step, self.best_step, *self.scheduled}


class Checkpoints:
    def __init__(self, folder: Path, model: keras.Model, optimizer: keras.Optimizer) -> None:
        self._folder = folder
        self._groups: dict[str, Sequence[keras.Variable]] = {
            "weight": model.weights,
            "seed": [v for v in model.variables if v.name == "seed_generator_state"],
            "optimizer": optimizer.variables,
        }
        self._previously_needed: set[int] = set()

    def save(self, progress: Progress) -> None:
        """Write a checkpoint, then delete those that neither it nor the one before it needs."""
        arrays: dict[str, Any] = {"progress": np.array(json.dumps(dataclasses.asdict(progress)))}
        for group, variables in self._groups.items():
            arrays |= {f"{group}/{i}": variable.numpy() for i, variable in enumerate(variables)}
        self._folder.mkdir(exist_ok=True)
        with atomic_file(_path(self._folder, progress.step)) as draft:
            np.savez(draft, **arrays)
        for step in set(_steps(self._folder)) - progress.needed - self._previously_needed:
            _path(self._folder, step).unlink()
        self._previously_needed = progress.needed

    def restore(self) -> Progress:
        """Load the newest checkpoint that is whole. A run without any starts afresh."""
        for step in reversed(_steps(self._folder)):
            try:
                values = {group: self._read(step, group) for group in self._groups}
                progress = _read_progress(_path(self._folder, step))
            except InputError as error:
                notice(f"{error} Going back to the one before.")
                continue
            for group, variables in self._groups.items():
                for variable, value in zip(variables, values[group], strict=True):
                    variable.assign(value)
            self._previously_needed = progress.needed
            return progress
        if _steps(self._folder):
            raise InputError(
                f"No checkpoint in {self._folder} can be read. To train from the start, move that "
                "folder away."
            )
        return Progress()

    def mean_weights(self, steps: Sequence[int]) -> list[np.ndarray]:
        """The model's weights, averaged over the checkpoints of `steps`."""
        totals = self._read(steps[0], "weight")
        for step in steps[1:]:
            totals = [a + b for a, b in zip(totals, self._read(step, "weight"), strict=True)]
        return [total / len(steps) for total in totals]

    def _read(self, step: int, group: str) -> list[np.ndarray]:
        path = _path(self._folder, step)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return [arrays[f"{group}/{i}"] for i in range(len(self._groups[group]))]
        except _DAMAGE as error:
            raise InputError(f"The checkpoint {path} is missing or damaged ({error}).") from error


def latest_progress(folder: Path) -> Progress | None:
    """The progress in the newest checkpoint that can be read, if there is one."""
    for step in reversed(_steps(folder)):
        with suppress(InputError):
            return _read_progress(_path(folder, step))
    return None


def _read_progress(path: Path) -> Progress:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return Progress(**json.loads(str(arrays["progress"])))
    except _DAMAGE as error:
        raise InputError(f"The checkpoint {path} is damaged ({error}).") from error


def _steps(folder: Path) -> list[int]:
    names = (path.stem.removeprefix("step-") for path in folder.glob("step-*.npz"))
    return sorted(int(name) for name in names if name.isdecimal())


def _path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:08}.npz"
