"""Teaching a published model's vocabulary the characters that it cannot spell."""

from collections.abc import Iterable, Sequence
from typing import Literal

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.tokenizers import sentencepiece_model
from keras_transformer.tokenizers.inputs import each_text
from keras_transformer.tokenizers.tokenizer import Tokenizer

_SIZES = "vocabulary_size", "target_vocabulary_size"
_SPREAD = 0.7  # of new rows, against trained ones. With more, they are written out of place.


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
    if not (
        characters := sentencepiece_model.missing_characters(tokenizer.model, each_text(texts))
    ):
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
    model = sentencepiece_model.with_pieces(tokenizer.model, characters, first_id)
    return Tokenizer(model, task_prefix=tokenizer.task_prefix, metadata=tokenizer.metadata)


def copy_weights(model: keras.Model, grown: keras.Model, tokenizers: Sequence[Tokenizer]) -> None:
    """Give `grown` the weights of `model`, and a start for the ids that only it has."""
    by_size = {tokenizer.vocabulary_size: tokenizer for tokenizer in tokenizers}
    for values, weight in zip(model.get_weights(), grown.weights, strict=True):
        if values.shape != tuple(weight.shape):
            values = np.concatenate([values, _new_rows(values, by_size[weight.shape[0]])])
        weight.assign(values)


def _new_rows(rows: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    """Rows that the model can tell apart, and so copy, before it has been trained on them.

    Each is an average character, plus a random blend of the rarer pieces. Plain noise would not do:
    it points where no trained row does, and there the model's logits are wild.

    A letter whose other case is known must be written where the source does not have it. The model
    has so far written the unknown piece there, so "Ö" starts from that, and leans towards "ö".
    """
    names = tokenizer.piece_names()
    known = {name: index for index, name in enumerate(names[: len(rows)])}
    centre = np.median(rows[[index for name, index in known.items() if len(name) == 1]], axis=0)
    rare = rows[len(rows) * 3 // 4 :]  # SentencePiece lists the commonest first
    rare = (rare - rare.mean(axis=0)) / len(rare) ** 0.5

    def start(index: int) -> np.ndarray:
        if (other_case := known.get(names[index].swapcase())) is not None:
            return rows[tokenizer.unknown_id] + (rows[other_case] - centre) / 2
        if rows.ndim == 1:  # a bias
            return centre
        # The same blend for the input's matrix and the output's.
        return centre + _SPREAD * np.random.default_rng(index).normal(size=len(rare)) @ rare

    return np.array([start(index) for index in range(len(rows), len(names))], rows.dtype)
