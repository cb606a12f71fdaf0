"""A Hugging Face checkpoint's files, and the bookkeeping that leaves no tensor unexplained."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors

from keras_transformer.errors import InputError

_TOKENIZER_FILES = ["spiece.model", "source.spm", "target.spm", "vocab.json"]


class Checkpoint:
    """A folder, or a model on the hub, of which only the files asked for are downloaded."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = self._fetch(["config.json"])
        self.config: dict[str, Any] = self.json("config.json")
        self._tensors: dict[str, np.ndarray] = {}

    def load(self) -> None:
        self._folder = self._fetch(["model*.safetensors", *_TOKENIZER_FILES])
        files = sorted(self._folder.glob("model*.safetensors"))
        if not files:
            raise InputError(
                f"{self.name} has no model.safetensors. A pickle such as pytorch_model.bin can run "
                "code as it loads, so it is not read. If you trust it, convert it with "
                "transformers, and import the new folder:\n"
                "  for auto in (AutoModelForSeq2SeqLM, AutoTokenizer):\n"
                "      auto.from_pretrained(name).save_pretrained(folder)"
            )
        for file in files:
            try:
                with safetensors.safe_open(file, "numpy") as stored:
                    names = stored.keys()
                    self._tensors |= {name: stored.get_tensor(name) for name in names}
            except safetensors.SafetensorError as error:
                raise InputError(f"{file} is damaged: {error}") from error

    def file(self, name: str) -> Path:
        if not (self._folder / name).is_file():
            raise InputError(f"{self.name} has no {name}.")
        return self._folder / name

    def json(self, name: str) -> dict[str, Any]:
        text = self.file(name).read_bytes()
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.file(name)} is not a JSON object: {error}") from error

    def require(self, **expected: Any) -> None:
        """Refuse settings that our model cannot follow. One that is absent has its default."""
        for key, value in expected.items():
            if self.config.get(key, value) != value:
                raise InputError(
                    f"{self.name} has {key}={self.config[key]!r}; only {value!r} is supported."
                )

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise InputError(f"{self.name} lacks the tensor {name}.")
        return self._tensors.pop(name).astype(np.float32, copy=False)

    def take_tied(self, *names: str) -> np.ndarray:
        """A tensor that may be stored under any or all of several names."""
        first, *others = [self.take(name) for name in [n for n in names if n in self] or names]
        if not all(np.array_equal(first, other) for other in others):
            raise InputError(f"In {self.name}, {', '.join(names)} should be equal, but differ.")
        return first

    def require_all_taken(self) -> None:
        if self._tensors:
            names = ", ".join(sorted(self._tensors)[:5])
            raise InputError(
                f"{self.name} has {len(self._tensors)} tensors with no known use: {names}."
            )

    def _fetch(self, patterns: list[str]) -> Path:
        if Path(self.name).is_dir():
            return Path(self.name)
        try:
            return Path(huggingface_hub.snapshot_download(self.name, allow_patterns=patterns))
        except Exception as error:  # the hub's errors and its HTTP client's share no base class
            raise InputError(
                f"{self.name} is not a folder, and could not be fetched from the Hugging Face hub: "
                f"{str(error).strip().splitlines()[0]}"
            ) from error
