"""Checkpoints: every variable of a run and its progress, in one file that is whole or absent."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.runs import names
from keras_transformer.runs.progress import Progress
from keras_transformer.runs.settings import Recipe
from keras_transformer.support.files import atomic_file
from keras_transformer.support.progress import notice

Arrays = dict[str, np.ndarray]

_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, TypeError, OSError, RuntimeError)


class Checkpoint(NamedTuple):
    progress: Progress
    model_config: dict[str, Any]
    arrays: Arrays  # "model/NAME" and "optimizer/NAME"

    def assign(self, variables: names.Variables) -> None:
        for key, variable in variables.items():
            if key not in self.arrays or self.arrays[key].shape != tuple(variable.shape):
                raise InputError(
                    f"The checkpoint of update {self.progress.step:,} is not this run's: it has no "
                    f"{key} of shape {tuple(variable.shape)}. Move it out of the run's folder."
                )
            variable.assign(self.arrays[key])


class Checkpoints:
    """The checkpoints in `folder`. `upgrade` turns a file's arrays into today's format."""

    def __init__(self, folder: Path, upgrade: Callable[[Arrays], Arrays] = dict) -> None:
        self._folder, self._upgrade = folder, upgrade
        self._previously_needed: set[int] = set()

    def save(self, progress: Progress, model: keras.Model, optimizer: keras.Optimizer) -> None:
        """Write a checkpoint, then delete those that neither it nor the one before it needs."""
        arrays = {key: variable.numpy() for key, variable in _keyed(model, optimizer).items()}
        arrays["progress"] = np.array(json.dumps(dataclasses.asdict(progress)))
        arrays["model_config"] = np.array(json.dumps(model.get_config()))
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._path(progress.step)) as draft:
            np.savez(draft, **arrays)
        for step in set(self._steps()) - progress.needed - self._previously_needed:
            self._path(step).unlink()
        self._previously_needed = progress.needed

    def restore(self, model: keras.Model, optimizer: keras.Optimizer) -> Progress:
        """Load the newest checkpoint that is whole. A run without any starts afresh."""
        if checkpoint := next(self._whole(reversed(self._steps()), _say_going_back), None):
            checkpoint.assign(_keyed(model, optimizer))
            self._previously_needed = checkpoint.progress.needed
            return checkpoint.progress
        if self._steps():
            raise InputError(
                f"No checkpoint in {self._folder} can be read. To train from the start, move that "
                "folder away."
            )
        return Progress()

    def latest_progress(self) -> Progress | None:
        """The progress in the newest checkpoint that is whole, if there is one."""
        checkpoint = next(self._whole(reversed(self._steps())), None)
        return checkpoint.progress if checkpoint else None

    def choose(self, progress: Progress, recipe: Recipe) -> tuple[Checkpoint, str]:
        """The weights that `recipe.export` asks for, of those that are whole, and their name."""
        if recipe.export == "last":
            return self._read(progress.step), "the last epoch"
        if recipe.export == "average":
            return self._average(progress.scheduled, recipe.average_checkpoints)
        epochs = {row["step"]: row["epoch"] for row in progress.best_first(recipe)}
        best = next(self._whole(epochs))
        epoch = epochs[best.progress.step]
        if epoch == progress.best_epoch:
            return best, f"the best epoch, {epoch}"
        return best, (
            f"epoch {epoch}, the best whose checkpoint is whole (that of epoch "
            f"{progress.best_epoch} is missing or damaged)"
        )

    def _average(self, steps: list[int], wanted: int) -> tuple[Checkpoint, str]:
        totals: Arrays = {}
        count = 0
        for last in self._whole(steps[-wanted:], notice):
            count += 1
            weights = (key for key, array in last.arrays.items() if _is_weight(key, array))
            totals = {key: totals.get(key, 0) + last.arrays[key] for key in weights}
        means = {key: total / count for key, total in totals.items()}
        shortfall = f" (the run has no more, of the {wanted} asked for)" * (count < wanted)
        name = (
            f"the average of the last {count} checkpoints" if count > 1 else "the last checkpoint"
        )
        return Checkpoint(last.progress, last.model_config, means), name + shortfall

    def _whole(
        self, steps: Iterable[int], on_damage: Callable[[str], object] = str
    ) -> Iterator[Checkpoint]:
        for step in steps:
            try:
                yield self._read(step)
            except InputError as error:
                on_damage(str(error))

    def _read(self, step: int) -> Checkpoint:
        path = self._path(step)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = self._upgrade(dict(stored))
            progress = Progress(**json.loads(str(arrays.pop("progress"))))
            return Checkpoint(progress, json.loads(str(arrays.pop("model_config"))), arrays)
        except _DAMAGE as error:
            raise InputError(f"The checkpoint {path} is missing or damaged ({error}).") from error

    def _steps(self) -> list[int]:
        numbers = (path.stem.removeprefix("step-") for path in self._folder.glob("step-*.npz"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:08}.npz"


def keyed_weights(model: keras.Model) -> names.Variables:
    return {f"model/{name}": weight for name, weight in names.model_weights(model).items()}


def _keyed(model: keras.Model, optimizer: keras.Optimizer) -> names.Variables:
    groups = {
        "model": names.model_variables(model),
        "optimizer": names.optimizer_variables(optimizer, model),
    }
    return {f"{group}/{name}": v for group, named in groups.items() for name, v in named.items()}


def _is_weight(key: str, array: np.ndarray) -> bool:
    return key.startswith("model/") and array.dtype.kind == "f"  # dropout's seeds are integers


def _say_going_back(fault: str) -> None:
    notice(f"{fault} Going back to the one before.")
