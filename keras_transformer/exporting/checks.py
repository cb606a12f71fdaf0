"""What would make an export answer nonsense without a sign."""

from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.exporting.contents import Kind
from keras_transformer.models.adapters import adapt
from keras_transformer.models.decodable import Decodable
from keras_transformer.support.common import each_id
from keras_transformer.tokenizers.tokenizer import NOT_FOR_TRANSLATING, Tokenizer

_SPARE_IDS = 128  # T5 has as many; a matrix is also often rounded up to a multiple of 64
_OTHER_TASKS = 'If the model writes no text, give `export` the `task` "classify", "tag" or "embed".'


def decodable(model: Any, tokenizer: Tokenizer, target_tokenizer: Tokenizer | None) -> Decodable:
    """The model as decoding needs it, with any special id that it lacks from the tokenizer."""
    target = target_tokenizer or tokenizer
    require_parts(model, tokenizer, target)
    try:  # a missing start id is refused below, where it matters
        return adapt(
            model, pad_id=target.pad_id, start_id=target.start_id or 0, end_id=target.end_id
        )
    except ValueError as error:
        raise InputError(f"{error}\n{_OTHER_TASKS}") from error


def require_parts(model: Any, *tokenizers: Any) -> None:
    for part, kind in ((model, keras.Model), *((x, Tokenizer) for x in tokenizers)):
        if not isinstance(part, kind):
            found = f"{type(part).__module__.partition('.')[0]}.{type(part).__name__}"
            raise InputError(
                f"Expected a {kind.__module__.partition('.')[0]}.{kind.__name__}, but got a "
                f"{found}. Give a Keras model and then its tokenizer. `Tokenizer.load` opens a "
                "SentencePiece file, and `Tokenizer.from_keras` wraps a TextVectorization."
            )
    require_finite(model)


def require_translators_tokenizers(
    model: Decodable, tokenizer: Tokenizer, target_tokenizer: Tokenizer | None
) -> None:
    """That the model can have been trained with them."""
    target = target_tokenizer or tokenizer
    if getattr(model.model, "target_vocabulary_size", None) and target_tokenizer is None:
        raise InputError(
            "This model has a target vocabulary, so it needs `target_tokenizer`. If one tokenizer "
            "serves both sides, give it twice."
        )
    if not (tokenizer.suits_a_translator and target.suits_a_translator):
        raise InputError(NOT_FOR_TRANSLATING)
    if kind_of(model) == "translator":
        require_size("source", tokenizer, model.vocabulary_size)
    require_size("target", target, model.output_size)
    require_start_and_end(target)
    require_same_ids(model, target)


def kind_of(model: Decodable) -> Kind:
    if not model.has_source:
        return "language model"
    return "translator" if model.source_dim is None else "model of features"


def require_translator(kind: Kind) -> None:
    if kind != "translator":
        raise InputError(
            f"This needs a translator, but the model is a {kind}. Call its SavedModel's "
            "signatures, or `serve` it."
        )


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
    published = tokenizer.metadata.usual_length is None
    rounded = spare <= _SPARE_IDS and (published or size % 64 == 0 or spare < 8)
    # Keras's tutorials size a model by `max_tokens`, which the vocabulary need not reach.
    if spare < 0 or not (
        rounded or tokenizer.is_from_keras or (tokenizer.is_published and spare <= 1024)
    ):
        raise InputError(
            f"The {side} tokenizer has {tokenizer.vocabulary_size} pieces, but the model has "
            f"{size}. Give the tokenizer that it was trained with, and build a model with "
            "`tokenizer.vocabulary_size` ids." + (f" {_OTHER_TASKS}" if side == "model's" else "")
        )


def require_start_and_end(tokenizer: Tokenizer) -> None:
    if None in (tokenizer.start_id, tokenizer.end_id):
        raise InputError(
            "The targets' tokenizer has no start or no end word. Give `start` and `end` to "
            "`Tokenizer.from_keras`."
        )


def require_same_ids(model: Any, tokenizer: Tokenizer) -> None:
    """A language model may leave out any of them, and so may its tokenizer."""
    ours = model.pad_id, model.start_id, model.end_id
    theirs = tokenizer.pad_id, tokenizer.start_id, tokenizer.end_id
    if any(b not in each_id(a) and None not in (a, b) for a, b in zip(ours, theirs, strict=True)):
        raise InputError(
            f"The model's pad, start and end ids are {ours}, but the tokenizer's are {theirs}."
        )
