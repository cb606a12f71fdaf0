"""Teaching a published model's vocabulary the characters that it cannot spell."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.text import vocabulary_file
from keras_transformer.text.inputs import each_text
from keras_transformer.text.tokenizer import Tokenizer

_SIZES = "vocabulary_size", "target_vocabulary_size"


def grow_vocabulary(
    model: keras.Model,
    tokenizer: Tokenizer,
    texts: Iterable[str],
    *,
    side: Literal["source", "target"] = "target",
) -> tuple[keras.Model, Tokenizer]:
    """A model and a tokenizer that can spell every character of `texts`.

    Every id keeps its meaning and its weights. The new model is not compiled. If nothing is
    missing, the two come back as they are.

    Args:
        side: Whose tokenizer this is, for a model with a `target_vocabulary_size`.
    """
    if not (characters := vocabulary_file.missing_characters(tokenizer.model, each_text(texts))):
        return model, tokenizer
    config = model.get_config()
    key = _SIZES[side == "target" and bool(config.get("target_vocabulary_size"))]
    if config.get(key, 0) < tokenizer.vocabulary_size:
        raise InputError(
            "`grow_vocabulary` needs a model with a `vocabulary_size` in its config, such as a "
            "`Transformer`, and the tokenizer that it was trained with."
        )
    tokenizer = with_characters(tokenizer, characters, config[key])
    grown = type(model).from_config(config | {key: tokenizer.vocabulary_size})
    copy_weights(model, grown, [tokenizer])
    return grown, tokenizer


def with_characters(tokenizer: Tokenizer, characters: Sequence[str], first_id: int) -> Tokenizer:
    model = vocabulary_file.with_pieces(tokenizer.model, characters, first_id)
    return Tokenizer(model, task_prefix=tokenizer.task_prefix, facts=tokenizer.facts)


def copy_weights(model: keras.Model, grown: keras.Model, tokenizers: Sequence[Tokenizer]) -> None:
    """Give `grown` the weights of `model`, and a start for the ids that only it has."""
    by_size = {tokenizer.vocabulary_size: tokenizer for tokenizer in tokenizers}
    for values, weight in zip(model.get_weights(), grown.weights, strict=True):
        if values.shape != tuple(weight.shape):
            values = np.concatenate([values, _new_rows(values, by_size[weight.shape[0]])])
        weight.assign(values)


def _new_rows(rows: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    """A model has met each new character as the unknown piece, so that is where it starts.

    From there it leans towards its kin, as "Ö" does to "ö" and "O".
    """
    names = tokenizer.piece_names()
    known = {name: index for index, name in enumerate(names[: len(rows)])}
    centre, new = np.median(rows, axis=0), []
    for name in names[len(rows) :]:
        kin = [
            known[x] for x in (name.swapcase(), unicodedata.normalize("NFD", name)[0]) if x in known
        ]
        lean = (rows[kin].mean(axis=0) - centre) / 2 if kin else 0
        new.append(rows[tokenizer.unknown_id] + lean)
    return np.array(new, rows.dtype)
