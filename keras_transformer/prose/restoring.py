"""From the model's answer for one sentence to the text that comes back."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.prose.characters import lower, upper
from keras_transformer.prose.lexer import LETTER, MARKS, STAND_IN, Kind, is_kind
from keras_transformer.prose.marks import put_back
from keras_transformer.prose.reading import Reading
from keras_transformer.prose.required import find
from keras_transformer.support.vectors import cut_after, matches, occurrence, places

# From the `n` parts of a source and the `m` parts of its translation to `(m, n)` weights, which say
# how much each of the second owes to each of the first. All zeros say nothing.
Attend = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_PART = rf"{STAND_IN}|\d+(?:[.,]\d+)*|[\x{{0e00}}-\x{{0fff}}]\pM*|{LETTER}+(?:['’]{LETTER}+)*|."


def restore(
    tokens: Reading,
    translation: tf.Tensor,
    attend: Attend,
    *,
    in_capitals: tf.Tensor,
    prefix: tf.Tensor,
    forced: tf.Tensor,
) -> tf.Tensor:
    """`translation` with the sentence's spans and marks, and with `prefix` in place of `forced`."""
    kind, shown, written, required = tokens
    length = tf.minimum(tf.strings.length(forced), tf.strings.length(translation))
    rest = tf.strings.unicode_transcode(
        tf.strings.substr(translation, length, -1), "UTF-8", "UTF-8"
    )
    parts = tf.concat([[forced], cut_after(_stop_last(rest, required)[None], _PART)[0]], 0)

    # The first use of a stand-in becomes its span, and any other goes.
    uses = tf.cast((parts[:, None] == shown) & (kind == Kind.PINNED), tf.int32)
    first_uses = tf.reduce_any(uses * tf.cumsum(uses) == 1, axis=1)
    spans = tf.where(first_uses, tf.gather(written, tf.argmax(uses, axis=1)), "")
    words = tf.where(tf.reduce_max(uses, 1) > 0, spans, tf.where(in_capitals, upper(parts), parts))
    words = tf.concat([[prefix], _escaped(words, parts, tokens)[1:]], 0)

    # Whatever the model could not be made to write is put in like a mark.
    asked = places(required != "")
    counts, _ = find(tf.gather(required, asked), tf.fill(tf.shape(asked), translation))
    counts = tf.scatter_nd(asked[:, None], counts, tf.shape(required))
    kind = tf.where((counts <= occurrence(required)) & (required != ""), int(Kind.POINT), kind)

    def with_marks() -> tf.Tensor:
        return put_back(kind, shown, written, words, _affinity(shown, parts, attend(shown, parts)))

    has_marks = tf.reduce_any(is_kind(kind, *MARKS))
    return tf.cond(has_marks, with_marks, lambda: tf.strings.reduce_join(words))


def _stop_last(text: tf.Tensor, required: tf.Tensor) -> tf.Tensor:
    """A search that still owes a phrase at the sentence's end writes it after the full stop."""
    pattern = r"(?s)^(.*\pL{3})([.!?]) ?([^.!?]+)[.!?]?$"
    tail = tf.strings.regex_replace(text, pattern, r"\3")
    is_owed = tf.reduce_any(tail == required) | matches(tail, f"(?:{STAND_IN} ?)+")
    return tf.where(is_owed, tf.strings.regex_replace(text, pattern, r"\1 \3\2"), text)


def _escaped(words: tf.Tensor, parts: tf.Tensor, tokens: Reading) -> tf.Tensor:
    """Beside tags or entities, an "&" or a "<" of the model's own would break the markup."""
    is_markup = tf.reduce_any(matches(tokens.written, r"<.+>|.*&#?\w+;.*"))
    for sign, entity in {"&": "&amp;", "<": "&lt;"}.items():
        is_new = is_markup & ~tf.reduce_any(tokens.shown == sign)
        words = tf.where(is_new & (parts == sign), entity, words)
    return words


def _affinity(shown: tf.Tensor, parts: tf.Tensor, attention: tf.Tensor) -> tf.Tensor:
    """`(m, n)`: the share of each part that each token explains."""
    nearness = tf.exp(-20 * tf.abs(_middles(parts)[:, None] - _middles(shown)))
    copied = tf.cast(lower(parts)[:, None] == lower(shown), tf.float32)
    weights = (attention + 1e-4 * nearness) * (1 + 4 * copied)
    weights = tf.where(matches(shown, " *"), 0.0, weights)
    return tf.math.divide_no_nan(weights, tf.reduce_sum(weights, axis=1, keepdims=True))


def _middles(parts: tf.Tensor) -> tf.Tensor:
    """Where each part lies in the whole, from 0 to 1."""
    lengths = tf.cast(tf.strings.length(parts), tf.float32)
    return tf.math.divide_no_nan(tf.cumsum(lengths) - lengths / 2, tf.reduce_sum(lengths))
