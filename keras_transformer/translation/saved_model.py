"""Writing the text-to-text graph as a SavedModel, and finding one again."""

import os
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tensorflow_text  # noqa: F401 (loading needs its ops)

from keras_transformer import runs
from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.errors import InputError
from keras_transformer.files import atomic_folder
from keras_transformer.models.base import TranslationModel
from keras_transformer.translation.graph import TextGraph
from keras_transformer.translation.signatures import INPUTS
from keras_transformer.translation.warmup import write_warmup_requests


def export(
    model: TranslationModel,
    tokenizer: Tokenizer,
    path: str | os.PathLike[str],
    *,
    target_tokenizer: Tokenizer | None = None,
) -> None:
    """Write a SavedModel that takes and returns text. `path` must be new, or an empty folder.

    It loads with only `tensorflow` and `tensorflow_text` imported.
    """
    save(TextGraph(in_float32(model), tokenizer, target_tokenizer), Path(path))


def add_version(graph: TextGraph, folder: Path) -> Path:
    """Write the next numbered version in `folder`, and return its path."""
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{folder} is a SavedModel itself. Name a folder for numbered versions.")
    path = folder / str(max(_versions(folder), default=0) + 1)
    save(graph, path)
    return path


def graph_of(run: runs.Run) -> TextGraph:
    return TextGraph(in_float32(run.model), *run.vocabulary)


def save(graph: TextGraph, path: Path) -> None:
    # Only what the functions read is tracked, so no optimiser state or second copy is stored.
    root = tf.Module()
    root.weights = [weight.value for weight in graph.model.weights]
    root.tokenizers = [graph.source_tokenizer._ops, graph.target_tokenizer._ops]
    with atomic_folder(path) as draft:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(draft), graph.signatures, options)
        write_warmup_requests(draft)


def in_float32(model: TranslationModel) -> TranslationModel:
    """The model, or a float32 copy of a mixed-precision one: half precision is slow on a CPU."""
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Exporting needs Keras's TensorFlow backend, not {keras.backend.backend()}. Save the "
            "model as a .keras file, and load that with KERAS_BACKEND=tensorflow."
        )
    if model.dtype_policy.name == "float32":
        return model
    copy = type(model).from_config({**model.get_config(), "dtype": "float32"})
    copy.set_weights(model.get_weights())
    return copy


def find(path: Path) -> Path | None:
    """The SavedModel at `path`, or the newest version in it or in its run's `saved_model/`."""
    if (path / "saved_model.pb").is_file():
        return path
    for folder in (path, path / runs.SAVED_MODELS):
        complete = [
            v for _, v in sorted(_versions(folder).items()) if (v / "saved_model.pb").is_file()
        ]
        if complete:
            return complete[-1]
    return None


def require(path: Path) -> Path:
    """As `find`, but says what is wrong if there is none."""
    if found := find(path):
        return found
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if runs.is_run(path):
        raise InputError(
            f"The run in {path} has no SavedModel. If it was interrupted, run its `train` command "
            "again; otherwise make one with `export`."
        )
    raise InputError(
        f"{path} is not a model: it holds no saved_model.pb, no numbered versions, and no run."
    )


def load(path: Path) -> Any:
    """The object that owns `.signatures`, from a run folder, a SavedModel or a folder of them."""
    if find(path) is None and (path / runs.MODEL).exists():
        return graph_of(runs.load(path))
    found = require(path)
    try:
        loaded = tf.saved_model.load(str(found))
    except Exception as error:  # a damaged file can raise almost anything from its parser
        raise InputError(
            f"The SavedModel in {found} is damaged: {str(error).splitlines()[0]}"
        ) from error
    if missing := set(INPUTS) - set(loaded.signatures):
        raise InputError(
            f"{found} is a SavedModel, but not a translator from this library: it lacks the "
            f"signatures {', '.join(sorted(missing))}."
        )
    return loaded


def _versions(folder: Path) -> dict[int, Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return {int(entry.name): entry for entry in entries if entry.name.isdecimal()}
