"""A run's tokenizers and shortlist, and their files."""

import dataclasses
import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.generation.shortlist import Lexicon
from keras_transformer.support.files import atomic_file
from keras_transformer.tokenizers.tokenizer import Tokenizer

TOKENIZERS = "tokenizer.model", "target_tokenizer.model"
LEXICON = "shortlist.npz"


class Vocabulary(NamedTuple):
    """What a run learns from the text before it trains."""

    tokenizer: Tokenizer
    target_tokenizer: Tokenizer | None = None  # None where the two sides share one
    lexicon: Lexicon | None = None

    @property
    def tokenizers(self) -> tuple[Tokenizer, Tokenizer]:
        return self.tokenizer, self.target_tokenizer or self.tokenizer

    def with_metadata(self, **changes: Any) -> Self:
        """The source's tokenizer holds what is known of the model's task."""
        metadata = dataclasses.replace(self.tokenizer.metadata, **changes)
        return self._replace(tokenizer=self.tokenizer.replace(metadata=metadata))

    @classmethod
    def load(cls, folder: Path, task_prefix: str, advice: Callable[[str], str]) -> Self:
        """`advice` says what to do about the damaged file of a name."""

        def read(path: Path, **options: str) -> Tokenizer:
            try:
                return Tokenizer.load(path, **options)
            except InputError as error:
                raise InputError(f"{error} {advice(path.name)}") from error

        source, target = (folder / name for name in TOKENIZERS)
        return cls(
            read(source, task_prefix=task_prefix),
            read(target) if target.exists() else None,
            load_lexicon(folder / LEXICON) if (folder / LEXICON).exists() else None,
        )

    def save(self, folder: Path) -> None:
        self.save_tokenizers(folder)
        if self.lexicon is not None:
            save_lexicon(self.lexicon, folder / LEXICON)

    def save_tokenizers(self, folder: Path) -> None:
        for name, tokenizer in zip(TOKENIZERS, self[:2], strict=True):
            if tokenizer is not None:
                with atomic_file(folder / name) as draft:
                    tokenizer.replace(task_prefix="").save(draft)  # targets are read with it too


def tokenizer_digests(folder: Path) -> dict[str, str]:
    """The SHA-256 of each tokenizer's file in `folder`."""
    paths = filter(Path.is_file, (folder / name for name in TOKENIZERS))
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def save_lexicon(lexicon: Lexicon, path: Path) -> None:
    with atomic_file(path) as draft:
        np.savez_compressed(draft, **lexicon._asdict())


def load_lexicon(path: Path) -> Lexicon:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return Lexicon(**arrays)
    except (zipfile.BadZipFile, ValueError, EOFError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Delete it: only the shortlist needs it."
        ) from error
