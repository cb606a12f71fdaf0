"""The run folder: its files, and their format version."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_transformer.decoding.shortlist import Lexicon
from keras_transformer.errors import InputError
from keras_transformer.files import atomic_file
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.models.base import TranslationModel
from keras_transformer.text.tokenizer import Tokenizer

FORMAT_VERSION = 1

CONFIG = "config.json"
MODEL = "model.keras"
TOKENIZER = "tokenizer.model"
TARGET_TOKENIZER = "target_tokenizer.model"
LEXICON = "shortlist.npz"
HISTORY = "history.csv"
CHECKPOINTS = "checkpoints"
LOGS = "logs"
SAVED_MODELS = "saved_model"


class Vocabulary(NamedTuple):
    """What a run learns from the text before it trains."""

    tokenizer: Tokenizer
    target_tokenizer: Tokenizer | None = None  # None where the two sides share one
    lexicon: Lexicon | None = None

    @property
    def tokenizers(self) -> tuple[Tokenizer, Tokenizer]:
        return self.tokenizer, self.target_tokenizer or self.tokenizer


class Run(NamedTuple):
    model: TranslationModel
    vocabulary: Vocabulary


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / TOKENIZER).is_file()


def create(folder: Path, vocabulary: Vocabulary, **config: Any) -> None:
    """Write the vocabulary and then `config.json`, which makes the folder a run."""
    header = {"format_version": FORMAT_VERSION, "task_prefix": vocabulary.tokenizer.task_prefix}
    try:
        save_tokenizers(folder, vocabulary)
        if vocabulary.lexicon is not None:
            with atomic_file(folder / LEXICON) as draft:
                np.savez_compressed(draft, **vocabulary.lexicon._asdict())
        write_config(folder, header | config)
    except BaseException:  # or the next attempt would find a folder that is neither empty nor a run
        for name in (TOKENIZER, TARGET_TOKENIZER, LEXICON):
            (folder / name).unlink(missing_ok=True)
        raise


def save_tokenizers(folder: Path, vocabulary: Vocabulary) -> None:
    for name, tokenizer in (
        (TOKENIZER, vocabulary.tokenizer),
        (TARGET_TOKENIZER, vocabulary.target_tokenizer),
    ):
        if tokenizer is not None:
            with atomic_file(folder / name) as draft:
                tokenizer.replace(task_prefix="").save(draft)


def write_config(folder: Path, config: dict[str, Any]) -> None:
    with atomic_file(folder / CONFIG) as draft:
        draft.write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_model(folder: Path, model: TranslationModel) -> None:
    with atomic_file(folder / MODEL) as draft:
        model.save(draft)


def read_config(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise InputError(f"{folder} does not exist.")
    if not is_run(folder):
        raise InputError(
            f"{folder} is not a run folder: it lacks {CONFIG} or {TOKENIZER}. This needs the "
            "folder that `train` or `import` wrote; a SavedModel alone is not enough."
        )
    try:
        config: dict[str, Any] = json.loads((folder / CONFIG).read_bytes())
        newer = config["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / CONFIG} is damaged, or is not a run's: {error!r}.") from error
    if newer:
        raise InputError(
            f"{folder} is in format version {config['format_version']}, but this release reads up "
            f"to {FORMAT_VERSION}. Upgrade keras-transformer-nmt."
        )
    return config


def load_vocabulary(folder: Path) -> Vocabulary:
    task_prefix = read_config(folder).get("task_prefix", "")
    target, lexicon = folder / TARGET_TOKENIZER, None
    if (folder / LEXICON).exists():
        try:
            with np.load(folder / LEXICON, allow_pickle=False) as arrays:
                lexicon = Lexicon(**arrays)
        except (zipfile.BadZipFile, ValueError, EOFError, TypeError) as error:
            raise InputError(f"{folder / LEXICON} is damaged: {error}") from error
    tokenizer = Tokenizer.load(folder / TOKENIZER, task_prefix=task_prefix)
    return Vocabulary(tokenizer, Tokenizer.load(target) if target.exists() else None, lexicon)


def load(folder: Path) -> Run:
    vocabulary, path = load_vocabulary(folder), folder / MODEL
    if not path.exists():
        raise InputError(f"{folder} has not finished training. Run the same `train` command again.")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # a damaged file can raise almost anything from its parser
        raise InputError(f"{path} cannot be loaded: {str(error).splitlines()[0]}") from error
    if not isinstance(model, Transformer | RecurrentSeq2Seq):
        raise InputError(
            f"{path} holds a {type(model).__name__}, which is not a translation model."
        )
    return Run(model, vocabulary)
