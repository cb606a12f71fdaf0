"""Keeping the search from writing an unknown piece or broken UTF-8."""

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
_NEVER = 0xFF  # no state takes this byte, so it stands for the ids that spell nothing
_IMPOSSIBLE = np.iinfo(np.int32).max


class WellFormed:
    """A logits processor: every id spells something, and byte pieces form whole characters.

    A character is begun only where the length cap leaves room to finish it.

    Args:
        tokenizer: The target's.
        vocabulary: The ids that the search scores, `Scored.ids`.
    """

    def __init__(self, tokenizer: Tokenizer, vocabulary: tf.Tensor) -> None:
        # A piece of whole characters acts as its like in ASCII does.
        pieces = tokenizer.piece_bytes()
        acts_as = [piece[0] if len(piece) == 1 else 0 if piece else _NEVER for piece in pieces]
        if tokenizer.end_id is not None:
            acts_as[tokenizer.end_id] = 0
        self._has_bytes = any(0x80 <= byte < _NEVER for byte in acts_as)
        self._acts_as = tf.cast(tf.constant([*acts_as, _NEVER], tf.uint8), tf.int32)

        following, owed = np.zeros((8, 256), np.int32), np.full((8, 256), _IMPOSSIBLE, np.int32)
        for state, first, last, after in _UTF8:
            following[state, first : last + 1] = after
            owed[state, first : last + 1] = _BYTES_OWED[after]
        self._following, self._owed = tf.constant(following.ravel()), tf.constant(owed)
        self._scored_bytes = self._bytes(vocabulary)
        impossible = tf.gather(owed[0], self._scored_bytes) == _IMPOSSIBLE
        self._between_characters = minus_infinity(impossible)[None, None]

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return tf.zeros_like(rows) if self._has_bytes else ()

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        if not self._has_bytes:
            return self._between_characters

        def for_each_hypothesis() -> tf.Tensor:
            owed = tf.gather(self._owed, tf.reshape(state, tf.shape(step.log_probs)))  # (A, K, 256)
            by_byte = minus_infinity(owed >= step.room[..., None])
            return tf.gather(by_byte, self._scored_bytes, axis=2)

        unusual = (tf.reduce_max(state) > 0) | (tf.reduce_min(step.room) <= _BYTES_OWED.max())
        return seldom(unusual, for_each_hypothesis, lambda: self._between_characters)

    def advance(self, state: Nest, token_ids: tf.Tensor) -> Nest:
        if not self._has_bytes:
            return state
        return tf.gather(self._following, state * 256 + self._bytes(token_ids))

    def _bytes(self, ids: tf.Tensor) -> tf.Tensor:
        """A model may have spare ids beyond its tokenizer's."""
        return tf.gather(self._acts_as, tf.minimum(ids, self._acts_as.shape[0] - 1))
