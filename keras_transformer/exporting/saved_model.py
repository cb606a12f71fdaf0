"""Writing the text-to-text graph as a SavedModel."""

import os
from pathlib import Path

import keras
import tensorflow as tf

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting.graph import TextGraph
from keras_transformer.exporting.warmup import write_warmup_requests
from keras_transformer.files import atomic_folder
from keras_transformer.models.base import TranslationModel
from keras_transformer.text.tokenizer import Tokenizer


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


def versions(folder: Path) -> dict[int, Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return {int(entry.name): entry for entry in entries if entry.name.isdecimal()}


def add_version(graph: TextGraph, folder: Path) -> Path:
    """Write the next numbered version in `folder`, and return its path."""
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{folder} is a SavedModel itself. Name a folder for numbered versions.")
    if (run := runs.RunFolder(folder)).is_run:  # a version here would hide training's later ones
        raise InputError(f"{folder} is a run. Its versions belong in {run.saved_models}.")
    path = folder / str(max(versions(folder), default=0) + 1)
    save(graph, path)
    return path


def graph_of(run: runs.Run) -> TextGraph:
    return TextGraph(in_float32(run.model), *run.vocabulary)


def save(graph: TextGraph, path: Path) -> None:
    # Only what the functions read is tracked, so no optimiser state or second copy is stored.
    root = tf.Module()
    root.weights = [weight.value for weight in graph.model.weights]
    root.tokenizers = [graph.source_tokenizer.pieces, graph.target_tokenizer.pieces]
    root.output_kernel = graph.output_kernel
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
