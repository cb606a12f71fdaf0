"""Writing a model and its tokenizers as a SavedModel."""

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
from keras_transformer.generation.shortlist import Lexicon
from keras_transformer.layers.keras_support.parts import is_stock
from keras_transformer.models.translation import TranslationModel
from keras_transformer.runs import Run, RunFolder
from keras_transformer.support.files import atomic_folder, require_unused
from keras_transformer.tokenizers.tokenizer import Tokenizer

_DECODING = {"translate": ("translator", "model of features"), "generate": ("language model",)}
_READING: dict[str, type[Reading]] = {"classify": Classifying, "tag": Tagging, "embed": Embedding}
TASKS = (*_DECODING, *_READING)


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
    run, task = with_task(run, prose, head or Head())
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


def with_task(run: Run, prose: bool | None, head: Head) -> tuple[Run, Task]:
    """The model as it is to be stored, and its task, once they are known to be right."""
    head = with_own_task(run.model, head)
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
    return run, task


def _reading(run: Run, head: Head, prose: bool | None) -> Reading:
    require_own_process()
    checks.require_tensorflow()
    checks.require_parts(run.model, tokenizer := run.vocabulary.tokenizer)
    if prose or run.vocabulary.target_tokenizer not in (None, tokenizer):
        raise InputError(f"The task {head.task!r} has no use for `prose` or `target_tokenizer`.")
    if head.task == "embed":
        _refuse_unused(head, "task", "max_length")
    return _READING[str(head.task)](from_ids(run.model, tokenizer), tokenizer, head)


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
