"""What would make an export answer nonsense without a sign."""

from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.text.tokenizer import Tokenizer

_SPARE_IDS = 128  # T5 has as many; a matrix is also often rounded up to a multiple of 64


def require_tensorflow() -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Exporting needs Keras's TensorFlow backend, not {keras.backend.backend()}. Save the "
            "model as a .keras file, and load that with KERAS_BACKEND=tensorflow."
        )


def require_finite(model: keras.Model) -> None:
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise InputError(
                f"The weight {weight.path} holds NaN or infinity, so training has diverged. Take "
                "earlier weights, or train with a lower learning rate."
            )


def require_size(side: str, tokenizer: Tokenizer, size: int | None) -> None:
    """That a model with `size` ids on this side can have been trained with the tokenizer."""
    if size is None:
        return
    spare = size - tokenizer.vocabulary_size
    published = tokenizer.facts.with_words is None
    rounded = spare <= _SPARE_IDS and (published or size % 64 == 0 or spare < 8)
    # Keras's tutorials size a model by `max_tokens`, which the vocabulary need not reach.
    if spare < 0 or not (rounded or tokenizer.is_from_keras):
        raise InputError(
            f"The {side} tokenizer has {tokenizer.vocabulary_size} pieces, but the model has "
            f"{size}. Give the tokenizer that it was trained with, and build a model with "
            "`tokenizer.vocabulary_size` ids."
        )


def require_start_and_end(tokenizer: Tokenizer) -> None:
    if None in (tokenizer.start_id, tokenizer.end_id):
        raise InputError(
            "The targets' tokenizer has no start or no end word. Give `start` and `end` to "
            "`Tokenizer.from_keras`."
        )


def require_same_ids(model: Any, tokenizer: Tokenizer) -> None:
    ours = model.pad_id, model.start_id, model.end_id
    theirs = tokenizer.pad_id, tokenizer.start_id, tokenizer.end_id
    if ours != theirs:
        raise InputError(
            f"The model's pad, start and end ids are {ours}, but the tokenizer's are {theirs}."
        )
