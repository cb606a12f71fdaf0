"""The owner of a run folder, which alone knows its files, its lock and its states.

A folder is in one of four states:

    not a run   no config.json; at most what a start that was killed has left
    imported    an `ImportedConfig`, and a model
    training    a `TrainedConfig` with no `exported_step`, and perhaps checkpoints
    finished    a `TrainedConfig` with one, and a model. Raising a limit makes it train again.
"""

import csv
import fcntl
import functools
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_transformer.compat import runs as migration
from keras_transformer.data.lines import read_lines
from keras_transformer.errors import InputError
from keras_transformer.models.translation import TranslationModel
from keras_transformer.runs.checkpoints import Checkpoints, keyed_weights
from keras_transformer.runs.config import (
    FORMAT_VERSION,
    Config,
    Digests,
    ImportedConfig,
    TrainedConfig,
    parse,
)
from keras_transformer.runs.progress import Progress, Row
from keras_transformer.runs.settings import Settings
from keras_transformer.runs.spares import Spares
from keras_transformer.runs.vocabulary import LEXICON, TOKENIZERS, Vocabulary, tokenizer_digests
from keras_transformer.support.files import DRAFT_PREFIX, atomic_file
from keras_transformer.support.progress import notice

_CONFIG = "config.json"
_INPUTS = {
    "training": "the training data",
    "validation": "the validation data",
    "parent": "the model to fine-tune",
}


class Run(NamedTuple):
    model: TranslationModel
    vocabulary: Vocabulary


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.saved_models, self.logs = self.path / "saved_model", self.path / "logs"
        self._config, self._model = self.path / _CONFIG, self.path / "model.keras"
        self._history, self._checkpoints = self.path / "history.csv", self.path / "checkpoints"
        self._vocabulary_files = [self.path / name for name in (*TOKENIZERS, LEXICON)]
        self._spares = Spares(self.path, (_CONFIG, *TOKENIZERS, LEXICON))

    @property
    def is_run(self) -> bool:
        """Other programs write a config.json too, so that alone is not enough."""
        own = (self._spares.whole(TOKENIZERS[0]) / TOKENIZERS[0], self._model, self._checkpoints)
        return (self._spares.whole(_CONFIG) / _CONFIG).is_file() and any(map(Path.exists, own))

    @property
    def has_model_file(self) -> bool:
        """One that is cut short does not count."""
        return zipfile.is_zipfile(self._model)

    @property
    def has_model(self) -> bool:
        """Whether `load` has weights to give: in the model's file, or else in checkpoints."""
        return self.has_model_file or (self.is_run and self._final_progress() is not None)

    # Reading

    def read_config(self) -> Config:
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist.")
        if not self.is_run:
            raise InputError(
                f"{self.path} is not a run folder: it lacks config.json or tokenizer.model. This "
                "needs the folder that `train` or `import` wrote; a SavedModel alone is not enough."
            )
        try:
            stored = json.loads((self._spares.whole(_CONFIG) / _CONFIG).read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                return parse(migration.upgrade_config(stored, self.path))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{self._config} is damaged, or is not a run's: {fault}. "
                + self._spares.advice(_CONFIG)
            ) from error
        raise InputError(
            f"{self.path} is in format version {stored['format_version']}, but this release reads "
            f"up to {FORMAT_VERSION}. Upgrade keras-transformer-nmt."
        )

    def read_trained_config(self) -> TrainedConfig:
        if isinstance(config := self.read_config(), ImportedConfig):
            raise InputError(
                f"{self.path} holds an imported model, which was not trained here. Fine-tune it "
                "with --init-from, into a new folder."
            )
        return config

    @property
    def splits_by_source(self) -> bool:
        """Whether training here keeps the validation sources out of its corpus."""
        return not self.is_run or migration.splits_by_source(self.read_config())

    def read_vocabulary(self) -> Vocabulary:
        config, folder = self.read_config(), self._spares.whole(*TOKENIZERS, LEXICON)
        found = tokenizer_digests(folder)
        for name in TOKENIZERS:
            if found.get(name) != config.tokenizers.get(name) or not found:
                fault = "is not the tokenizer that this run has" if name in found else "is missing"
                raise InputError(f"{self.path / name} {fault}. {self._spares.advice(name)}")
        migration.check_tokenizers(config, folder, self.saved_models)
        vocabulary = Vocabulary.load(folder, config.task_prefix, self._spares.advice)
        return migration.upgrade_vocabulary(vocabulary, config)

    def read_history(self) -> dict[str, list[float]]:
        """Each column of history.csv. The checkpoints make up for rows that it has lost."""
        progress = self.checkpoints.latest_progress() or Progress()
        if not (rows := max(progress.history, self._history_rows(), key=len)):
            raise InputError(
                f"{self.path} has no figures: no epoch has ended, or history.csv and the "
                "checkpoints are lost."
            )
        return {name: [float(row[name]) for row in rows] for name in rows[0]}

    def _history_rows(self) -> list[Row]:
        try:
            rows = csv.DictReader(read_lines(self._history))
            return [{name: float(value) for name, value in row.items()} for row in rows]
        except (ValueError, TypeError, OSError, csv.Error):
            return []

    def load(self) -> Run:
        config, vocabulary = self.read_config(), self.read_vocabulary()
        return Run(migration.upgrade_model(self.stored_model(), config, vocabulary), vocabulary)

    def load_checkpoints(self, progress: Progress) -> tuple[Run, str]:
        """The weights that the setting `export` chooses, and a name for them."""
        config, vocabulary = self.read_trained_config(), self.read_vocabulary()
        model, name = self._from_checkpoints(progress)
        return Run(migration.upgrade_model(model, config, vocabulary), vocabulary), name

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        upgrade = functools.partial(
            migration.upgrade_checkpoint,
            config=self.read_trained_config(),
            vocabulary=functools.cache(self.read_vocabulary),
        )
        return Checkpoints(self._checkpoints, upgrade)

    def stored_model(self) -> TranslationModel:
        """The model before any migration. Most callers want `load`."""
        if self.has_model_file:
            return self._read_model()
        lost = f"{self._model} is missing or cut short"
        if isinstance(config := self.read_config(), ImportedConfig):
            raise InputError(f"{lost}. Import {config.imported_from} again, into a new folder.")
        if progress := self._final_progress():
            model, name = self._from_checkpoints(progress)
            notice(f"{lost}, so this takes {name} from the checkpoints.")
            return model
        if config.exported_step:
            raise InputError(
                f"{lost}, and no checkpoint is left to rebuild it. The run's `train` command "
                "trains it again."
            )
        raise InputError(f"{self.path} has not finished training. Run its `train` command again.")

    def _read_model(self) -> TranslationModel:
        try:
            model = keras.saving.load_model(self._model, compile=False, safe_mode=True)
        except Exception as error:  # a damaged file can raise almost anything from its parser
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self._model} cannot be loaded: {reason} If the run has its checkpoints, move "
                "this file away, and they will stand in for it."
            ) from error
        if not isinstance(model, TranslationModel):
            raise InputError(
                f"{self._model} holds a {type(model).__name__}, which is not a translation model."
            )
        return model

    def _final_progress(self) -> Progress | None:
        """The progress of a run that has come to its end, if its checkpoints show that."""
        if isinstance(config := self.read_config(), ImportedConfig):
            return None
        progress, recipe = self.checkpoints.latest_progress(), config.parsed_settings().recipe
        return progress if progress and progress.limits_reached(recipe) else None

    def _from_checkpoints(self, progress: Progress) -> tuple[TranslationModel, str]:
        settings = self.read_trained_config().parsed_settings()
        checkpoint, name = self.checkpoints.choose(progress, settings.recipe)
        model = settings.model_class.from_config(checkpoint.model_config | {"dtype": "float32"})
        checkpoint.assign(keyed_weights(model))
        return model, name

    # Writing

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for this process. The lock goes with the process, however that ends."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a folder for the run.")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another process is training in {self.path}.") from None
            self._clear_leftovers()
            if self.is_run:
                self._spares.restore()
            try:
                yield
            finally:
                if is_new:
                    with suppress(OSError):
                        self.path.rmdir()  # succeeds only if the run failed before it wrote
        finally:
            os.close(descriptor)

    def create_imported(self, run: Run, imported_from: str) -> None:
        self._create(run.vocabulary, imported_from=imported_from)
        self.write_model(run.model)

    def create_trained(
        self,
        vocabulary: Vocabulary,
        preset: str | None,
        settings: Settings,
        digests: Digests,
        total_steps: int,
    ) -> None:
        plan = {
            "model": settings.model_class.__name__,
            "preset": preset,
            "settings": settings.flat(),
        }
        self._create(vocabulary, **plan, digests=digests, total_steps=total_steps)

    def require_same_run(
        self, settings: Settings, digests: Digests, parent: "RunFolder | None"
    ) -> None:
        """Refuse to go on under other data or settings, naming what differs."""
        config = self.read_trained_config()
        if parent and digests.parent != config.digests.parent:
            config = migration.upgrade_parent(config, digests.parent, parent.stored_model)
        before, now = dict(config.digests), dict(digests)
        differences = [
            f"{name} changed" for key, name in _INPUTS.items() if before[key] != now[key]
        ]
        if differences := differences + settings.differences(config.parsed_settings()):
            raise InputError(
                f"{self.path} already holds a different run, which will not be overwritten: "
                f"{'; '.join(differences)}. Repeat its command to continue it, or name a new "
                "folder."
            )

    def update_config(self, **changes: Any) -> None:
        with atomic_file(self._config) as draft:
            _write_config(draft, self.read_trained_config().replace(**changes))
        self._spares.update()

    def write_model(self, model: TranslationModel) -> None:
        with atomic_file(self._model) as draft:
            model.save(draft)

    def write_history(self, rows: list[Row]) -> None:
        if rows:
            with atomic_file(self._history) as draft, draft.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)

    def mend_history(self, rows: list[Row]) -> None:
        if len(self._history_rows()) < len(rows):
            self.write_history(rows)

    def _create(self, vocabulary: Vocabulary, **details: Any) -> None:
        """config.json makes the folder a run. Until then, its draft marks the files as ours."""
        if found := tokenizer_digests(self.path):  # with no such mark, they may be someone's own
            with tempfile.TemporaryDirectory() as scratch:
                vocabulary.save_tokenizers(Path(scratch))
                if not found.items() <= tokenizer_digests(Path(scratch)).items():
                    raise self._not_a_run()
        with atomic_file(self._config) as draft:
            draft.touch()
            try:
                vocabulary.save(self.path)
                details["task_prefix"] = vocabulary.tokenizer.task_prefix
                _write_config(draft, parse(details | {"tokenizers": tokenizer_digests(self.path)}))
            except BaseException:
                for path in self._vocabulary_files:
                    if path.name not in found:
                        path.unlink(missing_ok=True)
                raise
        self._spares.update()

    def _clear_leftovers(self) -> None:
        """Remove what a killed process was still writing; refuse a folder of other things."""
        drafts = [*self.path.glob(f"{DRAFT_PREFIX}*"), *self.path.glob(f"*/{DRAFT_PREFIX}*")]
        if not self.is_run:
            if set(self.path.iterdir()) - {*drafts, *self._vocabulary_files}:
                raise self._not_a_run()
            if any(draft.name.endswith(self._config.name) for draft in drafts):
                drafts = self._vocabulary_files + drafts
        for draft in drafts:
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink(missing_ok=True)

    def _not_a_run(self) -> InputError:
        if self._checkpoints.is_dir() and (self.path / TOKENIZERS[0]).is_file():
            return InputError(
                f"{self._config} is missing, so this run cannot go on, and it will not be "
                "overwritten. Put the file back, or name a new folder."
            )
        return InputError(
            f"{self.path} already exists and is not a run, so it will not be overwritten. Name a "
            "new folder."
        )


def _write_config(path: Path, config: Config) -> None:
    path.write_text(config.model_dump_json(indent=2) + "\n", encoding="utf-8")
