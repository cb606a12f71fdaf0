"""`export`: a model and its tokenizers, in the format that is asked for."""

import os
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_transformer.errors import InputError
from keras_transformer.exporting.contents import Head
from keras_transformer.exporting.heads import with_own_task
from keras_transformer.exporting.saved_model import TASKS, save, with_task
from keras_transformer.generation.inputs import whole_number
from keras_transformer.models.encoder import TASKS as ENCODER_TASKS
from keras_transformer.runs import Run, Vocabulary
from keras_transformer.support.common import check_choice
from keras_transformer.support.files import require_unused
from keras_transformer.support.labels import label_names
from keras_transformer.tokenizers.tokenizer import Tokenizer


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
    format: str = "saved_model",
    quantization: str | None = None,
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
        format: "litert" writes model.tflite, which takes ids, and the tokenizer's file. There,
            `max_length` is also a decoder's cap, by default 256. See docs/litert.md.
        quantization: "int8", for LiteRT.
    """
    check_choice("task", task, (None, *TASKS))
    check_choice("format", format, ("saved_model", "litert"))
    check_choice("quantization", quantization, (None, "int8"))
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
    run = Run(model, Vocabulary(tokenizer, target_tokenizer))
    if format == "litert":
        if prose:
            raise InputError(
                "A LiteRT file takes ids, so it holds none of the handling of `prose`."
            )
        save_litert(run, Path(path), head, quantization)
    elif quantization:
        raise InputError('`quantization` needs `format="litert"`.')
    else:
        save(run, Path(path), prose, head)


def save_litert(run: Run, path: Path, head: Head, quantization: str | None) -> None:
    try:
        from keras_transformer.exporting.litert.writing import write
    except ModuleNotFoundError as error:
        error.add_note('Install it with: pip install "keras-transformer-nmt[litert]"')
        raise
    require_unused(path)
    cap = head.max_length
    if with_own_task(run.model, head).task not in ENCODER_TASKS:
        head = head.model_copy(update={"max_length": None})
    write(*with_task(run, None, head), path, quantization, cap)
