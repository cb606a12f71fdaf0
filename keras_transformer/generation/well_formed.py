"""Keeping the search from writing an unknown piece or broken UTF-8."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer.generation.processors import Hypotheses
from keras_transformer.generation.steps import minus_infinity, seldom
from keras_transformer.models.protocol import Nest
from keras_transformer.tokenizers.tokenizer import Tokenizer

# Table 3-7 of the Unicode standard: (state, first byte, last byte, next state). State 0 lies
# between characters; states 1 to 3 wait for that many bytes; 4 to 7 allow a narrower next byte.
_UTF8 = [
    (0, 0x00, 0x7F, 0),
    (0, 0xC2, 0xDF, 1),
    (0, 0xE0, 0xE0, 4),
    (0, 0xE1, 0xEC, 2),
    (0, 0xED, 0xED, 5),
    (0, 0xEE, 0xEF, 2),
    (0, 0xF0, 0xF0, 6),
    (0, 0xF1, 0xF3, 3),
    (0, 0xF4, 0xF4, 7),
    (1, 0x80, 0xBF, 0),
    (2, 0x80, 0xBF, 1),
    (3, 0x80, 0xBF, 2),
    (4, 0xA0, 0xBF, 1),
    (5, 0x80, 0x9F, 1),
    (6, 0x90, 0xBF, 2),
    (7, 0x80, 0x8F, 2),
]
_BYTES_OWED = np.array([0, 1, 2, 3, 2, 2, 3, 3])  # in each state
_BROKEN = 8  # a state that no text comes back from
_IMPOSSIBLE = np.iinfo(np.int32).max


class WellFormed:
    """A logits processor: every id spells something, and byte pieces form whole characters.

    A character is begun only where the length cap leaves room to finish it.

    Args:
        tokenizer: The target's.
        vocabulary: The ids that the search scores, `Scored.ids`.
        end_ids: Any that end a text beside the tokenizer's own.
    """

    def __init__(
        self, tokenizer: Tokenizer, vocabulary: tf.Tensor, end_ids: Sequence[int] = ()
    ) -> None:
        pieces = [*tokenizer.piece_bytes(), b""]  # the last is for a model's spare ids
        for end_id in (*tokenizer.end_ids, *end_ids):
            pieces[end_id] = b" "
        # Pieces that lead from each state to the same one are of a kind, and there are few kinds.
        following, kinds = np.unique(list(map(_states_after, pieces)), axis=0, return_inverse=True)
        owed = np.append(_BYTES_OWED, _IMPOSSIBLE).astype(np.int32)[following.T]  # (8, kinds)
        self._has_bytes = bool(((following > 0) & (following < _BROKEN)).any())
        self._kinds, self._num_kinds = tf.constant(kinds.ravel(), tf.uint8), len(following)
        self._following = tf.constant(following.T.ravel() % _BROKEN, tf.int32)
        self._owed, self._scored = tf.constant(owed), self._kind(vocabulary)
        impossible = tf.gather(owed[0], self._scored) == _IMPOSSIBLE
        self._between_characters = minus_infinity(impossible)[None, None]

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return tf.zeros_like(rows) if self._has_bytes else ()

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        if not self._has_bytes:
            return self._between_characters

        def for_each_hypothesis() -> tf.Tensor:
            owed = tf.gather(self._owed, tf.reshape(state, tf.shape(step.log_probs)))
            return tf.gather(minus_infinity(owed >= step.room[..., None]), self._scored, axis=2)

        unusual = (tf.reduce_max(state) > 0) | (tf.reduce_min(step.room) <= _BYTES_OWED.max())
        return seldom(unusual, for_each_hypothesis, lambda: self._between_characters)

    def advance(self, state: Nest, token_ids: tf.Tensor) -> Nest:
        if not self._has_bytes:
            return state
        return tf.gather(self._following, state * self._num_kinds + self._kind(token_ids))

    def _kind(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._kinds, tf.minimum(ids, self._kinds.shape[0] - 1)), tf.int32)


class Spellable:
    """The part of that which needs no state: every id spells something, or ends the text."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        pieces = tokenizer.piece_bytes()
        allowed = [*(i for i, piece in enumerate(pieces) if piece), *tokenizer.end_ids]
        self._ruled_out = np.full((1, 1, size), -np.inf, "float32")
        self._ruled_out[..., allowed] = 0

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return ()

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        return tf.constant(self._ruled_out)

    def advance(self, state: Nest, token_ids: tf.Tensor) -> Nest:
        return ()


def _states_after(piece: bytes) -> tuple[int, ...]:
    """From each state. A piece that spells nothing breaks the text."""
    if piece.isascii():
        return (0 if piece else _BROKEN, *[_BROKEN] * 7)
    states = np.arange(8)
    for byte in piece:
        states = _transitions()[states, byte]
    return tuple(states)


@functools.cache
def _transitions() -> np.ndarray:
    table = np.full((_BROKEN + 1, 256), _BROKEN)
    for state, first, last, after in _UTF8:
        table[state, first : last + 1] = after
    return table
