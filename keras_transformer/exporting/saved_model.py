"""Writing a model and its tokenizers as a SavedModel."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.exporting import checks, contents
from keras_transformer.exporting.classify import Classifying
from keras_transformer.exporting.contents import Head
from keras_transformer.exporting.embed import Embedding
from keras_transformer.exporting.forks import require_own_process
from keras_transformer.exporting.generate import Generating
from keras_transformer.exporting.heads import with_own_task
from keras_transformer.exporting.reading import Reading, from_ids
from keras_transformer.exporting.slimming import slim_saved_model
from keras_transformer.exporting.tag import Tagging
from keras_transformer.exporting.task import Decoding, Task
from keras_transformer.exporting.translate import Translating
from keras_transformer.exporting.translate_features import TranslatingFeatures
from keras_transformer.exporting.warmup import write_warmup_requests
from keras_transformer.generation.inputs import whole_number
from keras_transformer.generation.shortlist import Lexicon
from keras_transformer.layers.keras_support.parts import is_stock
from keras_transformer.models.translation import TranslationModel
from keras_transformer.runs import Run, RunFolder, Vocabulary
from keras_transformer.support.common import check_choice
from keras_transformer.support.files import atomic_folder, require_unused
from keras_transformer.support.labels import label_names
from keras_transformer.tokenizers.tokenizer import Tokenizer

_DECODING = {"translate": ("translator", "model of features"), "generate": ("language model",)}
_READING: dict[str, type[Reading]] = {"classify": Classifying, "tag": Tagging, "embed": Embedding}


def export(
    model: keras.Model,
    tokenizer: Tokenizer,
    path: str | os.PathLike[str],
    target_tokenizer: Tokenizer | None = None,
    prose: bool | None = None,
    *,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    multi_label: bool = False,
    from_logits: bool | None = None,
    max_length: int | None = None,
) -> None:
    """Write a SavedModel that takes text. `path` must be new, or an empty folder.

    It loads with only `tensorflow` and `tensorflow_text` imported.

    Args:
        model: Any Keras model from `(source_ids, target_ids)`, from `(features, target_ids)` or,
            as a language model, from ids alone, to logits or probabilities. With a `task`, any from
            ids to a text's classes, its ids' tags, or its vector.
        tokenizer: For the sources and, without `target_tokenizer`, for the targets.
        target_tokenizer: For a model whose targets have a vocabulary of their own, unless that
            is `tokenizer.target`.
        prose: True if the model translates sentences: texts are then split, and their numbers and
            tags kept. By default, a text reaches it untouched, unless its tokenizer is that of a
            run or a published model that translates.
        task: "classify", "tag" or "embed", unless the model is an `EncoderModel`, which knows. For
            "translate" and "generate" the model's inputs tell. The rest are for the first three.
        labels: The names of the classes or the tags, in the order of the outputs.
        multi_label: Each class has a sigmoid of its own. A model that ends in those, or that was
            compiled with a binary cross-entropy, says so itself.
        from_logits: For a model that ends in neither a dense layer, a softmax nor a sigmoid.
        max_length: The most ids to read at once. By default, what the model declares, or else 512.
    """
    check_choice("task", task, (None, *_DECODING, *_READING))
    if max_length is not None:
        max_length = whole_number("max_length", max_length, 1)
    head = Head(
        task=task,
        labels=None if labels is None else label_names(labels),
        multi_label=multi_label,
        from_logits=from_logits,
        max_length=max_length,
    )
    target_tokenizer = target_tokenizer or getattr(tokenizer, "target", None)
    save(Run(model, Vocabulary(tokenizer, target_tokenizer)), Path(path), prose, head)


def versions(folder: Path) -> dict[int, Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return {int(entry.name): entry for entry in entries if entry.name.isdecimal()}


def add_version(
    run: Run, folder: Path, prose: bool | None = None, head: Head | None = None
) -> Path:
    """Write the next numbered version in `folder`, and return its path."""
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{folder} is a SavedModel itself. Name a folder for numbered versions.")
    if (other := RunFolder(folder)).is_run:  # a version here would hide training's later ones
        raise InputError(f"{folder} is a run. Its versions belong in {other.saved_models}.")
    path = folder / str(max(versions(folder), default=0) + 1)
    save(run, path, prose, head)
    return path


def save(run: Run, path: Path, prose: bool | None = None, head: Head | None = None) -> None:
    require_unused(path)
    head = with_own_task(run.model, head or Head())
    task: Task
    if head.task in _READING:
        task = _reading(run, head, prose)
        run = Run(task.model, run.vocabulary)
    else:
        _refuse_unused(head, "task")
        run = Run(in_float32(run.model), run.vocabulary)
        task = task_of(run.model, *run.vocabulary, prose)
        if head.task and task.kind not in _DECODING[head.task]:
            raise InputError(f"`task` is {head.task!r}, but this model is a {task.kind}.")
    task.verify()
    if prose is not None:  # so that the parts, exported again, give the same
        run = Run(run.model, run.vocabulary.with_metadata(prose=bool(prose)))
    # Only what the functions read is tracked, so no optimiser state or second copy is stored.
    root = tf.Module()
    root.weights = {name: w.value for name, w in contents.named_weights(run.model).items()}
    root.tokenizers = [tokenizer.pieces for tokenizer in run.vocabulary.tokenizers]
    root.prepared = task.backbone.prepared
    with atomic_folder(path) as draft:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(draft), task.signatures, options)
        slim_saved_model(draft)
        write_warmup_requests(draft, task.warmup_requests())
        about = {"prose": task.prose, "has_attention": task.has_attention, "head": task.head}
        contents.write(draft, run, kind=task.kind, **about)


def _reading(run: Run, head: Head, prose: bool | None) -> Reading:
    require_own_process()
    checks.require_tensorflow()
    checks.require_parts(run.model, tokenizer := run.vocabulary.tokenizer)
    if prose or run.vocabulary.target_tokenizer not in (None, tokenizer):
        raise InputError(f"The task {head.task!r} has no use for `prose` or `target_tokenizer`.")
    if head.task == "embed":
        _refuse_unused(head, "task", "max_length")
    return _READING[str(head.task)](from_ids(run.model), tokenizer, head)


def _refuse_unused(head: Head, *used: str) -> None:
    if unused := head.model_dump(exclude_defaults=True, exclude=set(used)):
        raise InputError(f'`{next(iter(unused))}` needs `task="classify"` or `task="tag"`.')


def task_of(
    model: Any,
    tokenizer: Tokenizer,
    target_tokenizer: Tokenizer | None = None,
    lexicon: Lexicon | None = None,
    prose: bool | None = None,
) -> Decoding:
    """The functions that a decoder's export would hold, once the parts are known to fit."""
    require_own_process()
    target_tokenizer = target_tokenizer or getattr(tokenizer, "target", None)
    decoded = checks.decodable(in_float32(model), tokenizer, target_tokenizer)
    if (kind := checks.kind_of(decoded)) == "translator":
        return Translating(decoded, tokenizer, target_tokenizer, lexicon, prose)
    if prose:
        raise InputError(f"`prose` is for a translator, but this is a {kind}.")
    if kind == "model of features":
        return TranslatingFeatures(decoded, target_tokenizer or tokenizer)
    if target_tokenizer not in (None, tokenizer):
        raise InputError("This is a language model, so `target_tokenizer` has no use.")
    return Generating(decoded, tokenizer)


def in_float32(model: keras.Model) -> keras.Model:
    """A float32 copy of one of our models in half precision, which is slow on a CPU."""
    checks.require_tensorflow()
    if not isinstance(model, TranslationModel) or model.compute_dtype == "float32":
        return model
    if not is_stock(model):  # a user's part may not follow its owner's precision
        return model
    copy = type(model).from_config({**model.get_config(), "dtype": "float32"})
    copy.set_weights(model.get_weights())
    return copy
