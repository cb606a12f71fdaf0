"""What a SavedModel carries beside its graph, so that it can be exported again, or drawn.

It all lies in assets.extra/, which TensorFlow and TF Serving leave alone:

    export.json     a `Description`
    parts.json      the Keras configs of the model and of its tokenizers
    shortlist.npz   as in a run

The weights are not repeated: the graph's own variables are stored under their names.
"""

import json
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import keras
import pydantic
import tensorflow as tf

from keras_transformer.compat.configs import metadata_of_export
from keras_transformer.errors import InputError
from keras_transformer.layers.keras_support.parts import is_stock
from keras_transformer.runs import Run, Vocabulary, names
from keras_transformer.runs.vocabulary import LEXICON, load_lexicon, save_lexicon

FORMAT_VERSION = 2
FOLDER = "assets.extra"
_DESCRIPTION, _PARTS = "export.json", "parts.json"

Kind = Literal[
    "translator", "language model", "model of features", "classifier", "tagger", "sentence encoder"
]


class Head(pydantic.BaseModel, frozen=True):
    """The arguments of `export` that say what a model's outputs mean. None leaves one to it."""

    task: str | None = None
    labels: list[str] | None = None
    multi_label: bool = False
    from_logits: bool | None = None
    max_length: int | None = None


class Description(pydantic.BaseModel, frozen=True):
    """The defaults describe an export of release 0.1.0, which has no such file."""

    format_version: int = 0
    kind: Kind = "translator"
    prose: bool | None = None
    has_attention: bool | None = None
    target_language: str | None = None
    head: Head | None = None


def write(saved_model: Path, run: Run, **description: Any) -> None:
    folder, (tokenizer, target_tokenizer, lexicon) = saved_model / FOLDER, run.vocabulary
    folder.mkdir(exist_ok=True)
    language = tokenizer.metadata.target_language
    described = Description(format_version=FORMAT_VERSION, target_language=language, **description)
    (folder / _DESCRIPTION).write_text(described.model_dump_json(indent=2) + "\n")
    parts = _configs(model=run.model, tokenizer=tokenizer, target_tokenizer=target_tokenizer)
    (folder / _PARTS).write_text(parts + "\n")
    if lexicon is not None:
        save_lexicon(lexicon, folder / LEXICON)


def read_description(saved_model: Path) -> Description:
    path = saved_model / FOLDER / _DESCRIPTION
    if not path.exists():
        return Description()
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return Description.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
    raise InputError(f"{saved_model} is from a later release. Upgrade keras-transformer-nmt.")


def read_run(saved_model: Path) -> Run:
    if not read_description(saved_model).format_version:
        raise InputError(
            f"{saved_model} holds only a graph, since release 0.1.0 or another library wrote it. "
            "Name the run folder that it was exported from."
        )
    with _rebuilding(saved_model) as part, variables_prefix(saved_model) as prefix:
        model, stored = part("model"), tf.train.load_checkpoint(prefix)
        for name, weight in named_weights(model).items():
            key = name.replace(".", "..").replace("/", ".S")  # as TensorFlow escapes them
            weight.assign(stored.get_tensor(f"weights/{key}/.ATTRIBUTES/VARIABLE_VALUE"))
    return Run(model, read_vocabulary(saved_model))


def read_vocabulary(saved_model: Path) -> Vocabulary:
    """The source's tokenizer carries what was declared of prose."""
    with _rebuilding(saved_model) as part:
        tokenizer, target = part("tokenizer"), part("target_tokenizer")
    description, lexicon = read_description(saved_model), saved_model / FOLDER / LEXICON
    vocabulary = Vocabulary(tokenizer, target, load_lexicon(lexicon) if lexicon.exists() else None)
    return vocabulary.with_metadata(**metadata_of_export(description))


@contextmanager
def _rebuilding(saved_model: Path) -> Iterator[Callable[[str], Any]]:
    """A function that makes one of the parts, by name."""
    try:
        configs = json.loads((saved_model / FOLDER / _PARTS).read_bytes())
        yield lambda name: keras.saving.deserialize_keras_object(configs[name], safe_mode=True)
    except Exception as error:  # a damaged file can raise almost anything from its parser
        raise InputError(
            f"The model in {saved_model} cannot be rebuilt ({first_line(error)}). The export is "
            "damaged, or it holds a class or a function that Keras cannot load here. Export it "
            "from the program that made it."
        ) from error


def named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """Our models' weights by attribute. A user's are numbered, as in `get_weights`."""
    if type(model).__module__.startswith("keras_transformer.") and is_stock(model):
        return names.model_weights(model)
    return {str(index): weight for index, weight in enumerate(model.weights)}


@contextmanager
def variables_prefix(saved_model: Path) -> Iterator[str]:
    """TensorFlow reads a checkpoint's path as a pattern, so one such as `mdl[1]` needs a link."""
    folder = saved_model / "variables"
    if not re.search(r"[][*?\\]", str(folder)):
        yield str(folder / "variables")
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(folder.resolve())
        yield str(link / "variables")


def first_line(error: Exception) -> str:
    """Of the cause, which Keras prints in bold after the name of the layer that failed."""
    cause = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    return cause.strip().partition("\n")[0][:300] or type(error).__name__


def _configs(**parts: Any) -> str:
    """As JSON. A part that has no config is left out, which matters only to `read_run`."""
    configs = {}
    for name, part in parts.items():
        try:
            with warnings.catch_warnings(action="ignore"):  # that a lambda will not load
                config = keras.saving.serialize_keras_object(part)
            config = config and config | {"compile_config": None}
            configs[name] = json.loads(json.dumps(config))
        except (NotImplementedError, TypeError, ValueError):
            continue
    return json.dumps(configs, indent=1)
