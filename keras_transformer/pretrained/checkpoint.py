"""A Hugging Face checkpoint's files, and the bookkeeping that leaves no tensor unexplained."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub.utils
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.pretrained.tensors import Tensors, read_h5, read_safetensors
from keras_transformer.support.progress import notice
from keras_transformer.tokenizers.published import files
from keras_transformer.tokenizers.tokenizer import Tokenizer

_SMALL_FILES = [
    "config.json",
    "spiece.model",
    "source.spm",
    "target.spm",
    "vocab.json",
    *files.FILES,
]
_SMALL_FILES += ["modules.json", "*_Pooling/config.json", "sentence_bert_config.json"]
_SMALL_FILES += ["config_sentence_transformers.json"]
_INDEX = "model.safetensors.index.json"  # it names the shards
_CONVERTER = "SFconvertbot"  # Hugging Face's own account, which offers safetensors to old models


class _Progress(huggingface_hub.utils.tqdm):
    """Files that are in the cache already show no bar."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 1})


class Checkpoint:
    """A folder, or a model on the hub. Its weights are downloaded only by `load`."""

    def __init__(self, name: str | os.PathLike[str], revision: str | None = None) -> None:
        self.name, self._revision, self._is_local = str(name), revision, Path(name).is_dir()
        if revision and self._is_local:
            raise InputError(f"{name} is a folder, so it has no revisions. Leave the revision out.")
        self._folder = self._fetch(_SMALL_FILES, revision)
        self.config: dict[str, Any] = self.json("config.json")
        self._tensors: Tensors = {}
        self.require(auto_map=None, quantization_config=None, pruned_heads={})

    def load(self, required: Collection[str] = ()) -> None:
        """Read the first weights that need no pickle, and that have the `required` tensors."""
        fault = "has neither model.safetensors nor tf_model.h5"
        for tensors in self._weights():
            if missing := [name for name in required if name not in tensors]:
                fault = f"has no weights with the tensor {missing[0]}, except perhaps in a pickle"
                continue
            self._tensors = tensors
            return
        raise InputError(
            f"{self.name} {fault}. A pickle such as pytorch_model.bin can run code as it loads, so "
            "it is not read. Name a branch or a pull request that has safetensors, as in "
            "--revision refs/pr/1. Or, if you trust the pickle, convert it with transformers, and "
            "import the new folder:\n"
            f"  for auto in ({self.architecture or 'AutoModelForSeq2SeqLM'}, AutoTokenizer):\n"
            "      auto.from_pretrained(name).save_pretrained(folder)"
        )

    @property
    def architecture(self) -> str:
        """The class that `transformers` saved it from, such as "BertForTokenClassification"."""
        return str((self.config.get("architectures") or [""])[0])

    def tokenizer(self) -> Tokenizer:
        for name in ("tokenizer.json", "vocab.txt"):
            if self.has_file(name):
                return Tokenizer.load(self.file(name))
        raise InputError(
            f"{self.name} has neither tokenizer.json nor vocab.txt. `AutoTokenizer`'s "
            "`save_pretrained`, in transformers, writes the first."
        )

    def has_file(self, name: str) -> bool:
        return (self._folder / name).is_file()

    def file(self, name: str) -> Path:
        if not self.has_file(name):
            raise InputError(f"{self.name} has no {name}.")
        return self._folder / name

    def json(self, name: str) -> dict[str, Any]:
        if not isinstance(content := files.read_json(self.file(name)), dict):
            raise InputError(f"{self.file(name)} is not a JSON object.")
        return content

    def require(self, **expected: Any) -> None:
        """Refuse settings that our model cannot follow. One that is absent has its default."""
        for key, value in expected.items():
            if self.config.get(key) not in (value, None):
                raise InputError(
                    f"{self.name} has {key}={self.config[key]!r}; only {value!r} is supported."
                )

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise InputError(f"{self.name} lacks the tensor {name}.")
        return self._tensors.pop(name)().astype(np.float32, copy=False)

    def take_tied(self, *names: str) -> np.ndarray:
        """A tensor that may be stored under any or all of several names."""
        first, *others = [self.take(name) for name in [n for n in names if n in self] or names]
        if not all(np.array_equal(first, other) for other in others):
            raise InputError(f"In {self.name}, {', '.join(names)} should be equal, but differ.")
        return first

    def discard(self, *patterns: str) -> None:
        """The tensors whose whole names match, by shell wildcards."""
        for pattern in patterns:
            for name in fnmatch.filter(list(self._tensors), pattern):
                del self._tensors[name]

    def rename(self, pattern: str, replacement: str) -> None:
        self._tensors = {re.sub(pattern, replacement, k): x for k, x in self._tensors.items()}

    def choose(self, key: str, default: str, ours: Mapping[str, str]) -> str:
        """Our name for the value of a key."""
        if (value := self.config.get(key, default)) not in ours:
            raise InputError(
                f"{self.name} has {key}={value!r}; only {', '.join(ours)} are supported."
            )
        return ours[value]

    def require_all_taken(self) -> None:
        if self._tensors:
            names = ", ".join(sorted(self._tensors)[:5])
            raise InputError(
                f"{self.name} has {len(self._tensors)} tensors with no known use: {names}."
            )

    def _weights(self) -> Iterator[Tensors]:
        if tensors := self._safetensors(self._revision):
            yield tensors
        if found := sorted(self._fetch(["tf_model*.h5"], self._revision).glob("tf_model*.h5")):
            yield {name: tensor for file in found for name, tensor in read_h5(file).items()}
        if not (self._is_local or self._revision) and (converted := self._conversion()):
            notice(f"Taking the weights from {converted}, where Hugging Face has converted them.")
            yield self._safetensors(converted)

    def _safetensors(self, revision: str | None) -> Tensors:
        folder = self._fetch(["model.safetensors", _INDEX], revision)
        if (whole := folder / "model.safetensors").is_file():
            return read_safetensors(whole)
        shards = sorted(set(files.read_json(folder / _INDEX, {}).get("weight_map", {}).values()))
        tensors: Tensors = {}
        for shard in shards:
            if Path(shard).name != shard or not (self._fetch([shard], revision) / shard).is_file():
                raise InputError(f"{self.name} lacks {shard}, which its {_INDEX} names.")
            tensors |= read_safetensors(folder / shard)
        return tensors

    def _conversion(self) -> str | None:
        """The converter's pull request on top of the main branch as it is now, if there is one."""
        hub = huggingface_hub.HfApi()
        with self._hub_errors():
            head = hub.list_repo_commits(self.name)[0].commit_id
            for request in hub.get_repo_discussions(self.name, author=_CONVERTER):
                if reference := request.git_reference:
                    commits = hub.list_repo_commits(self.name, revision=reference)
                    if [commit.commit_id for commit in commits[1:2]] == [head]:
                        return reference
        return None

    def _fetch(self, patterns: list[str], revision: str | None) -> Path:
        if self._is_local:
            return Path(self.name)
        with self._hub_errors():
            folder = huggingface_hub.snapshot_download(
                self.name, revision=revision, allow_patterns=patterns, tqdm_class=_Progress
            )
        return Path(folder)

    @contextmanager
    def _hub_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub's errors and its HTTP client's share no base class
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.name} is not a folder, and could not be fetched from the Hugging Face hub: "
                f"{reason}"
            ) from error
