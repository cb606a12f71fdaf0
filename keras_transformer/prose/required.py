"""The phrases that a sentence's translation must hold: stand-ins and glossary terms."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.lexer import LETTER, POSITIONAL, STAND_IN, Kind
from keras_transformer.prose.reading import Reading
from keras_transformer.support.vectors import matches, places, previous, total_before


class Required(NamedTuple):
    """`(N, P)` phrases for `N` sentences, padded with "". Each must occur as whole words."""

    phrases: tf.Tensor  # one that is listed twice must occur twice
    exact: tf.Tensor  # whether it must occur no more often than that
    after: tf.Tensor  # the place of a phrase that must come before it, or -1

    def met_by(self, translations: tf.Tensor) -> tf.Tensor:
        """Whether each of the `(N, R)` translations holds its sentence's phrases."""
        shape = tf.concat([tf.shape(translations), tf.shape(self.phrases)[1:]], 0)  # (N, R, P)
        phrases = tf.broadcast_to(self.phrases[:, None], shape)
        listed = tf.math.count_nonzero(phrases[..., None] == phrases[:, :, None], 3, dtype=tf.int32)
        asked = tf.cast(tf.where(phrases != ""), tf.int32)
        found = find(tf.gather_nd(phrases, asked), tf.gather_nd(translations, asked[:, :2]))
        counts, starts = (tf.scatter_nd(asked, values, shape) for values in found)
        after = tf.broadcast_to(self.after[:, None], shape)
        in_order = (after < 0) | (starts > tf.gather(starts, tf.maximum(after, 0), batch_dims=2))
        enough = tf.where(self.exact[:, None], counts == listed, counts >= listed)
        return tf.reduce_all((phrases == "") | (enough & in_order), axis=2)


def collect(reading: Reading, sentences: tf.Tensor, count: tf.Tensor) -> Required:
    """From the tokens of `count` sentences, given the sentence of each.

    The search is made to write only what the model has read. Any other term is checked afterwards.
    """
    chosen = places((reading.required != "") & (reading.required == reading.shown))
    kind, _, written, phrases, sentences = (tf.gather(x, chosen) for x in (*reading, sentences))
    columns = total_before(tf.ones_like(sentences), sentences)
    cells = tf.stack([sentences, columns], axis=1)
    shape = [count, tf.reduce_max(tf.concat([columns, [-1]], 0)) + 1]

    exact = kind == Kind.PINNED
    ordered = tf.gather(cells, places(exact & matches(written, f".*(?:{POSITIONAL}).*")))
    after = tf.where(previous(ordered[:, 0], -1) == ordered[:, 0], previous(ordered[:, 1], 0), -1)
    return Required(
        tf.tensor_scatter_nd_update(tf.fill(shape, ""), cells, phrases),
        tf.tensor_scatter_nd_update(tf.fill(shape, False), cells, exact),
        tf.tensor_scatter_nd_update(tf.fill(shape, -1), ordered, after),
    )


def find(phrases: tf.Tensor, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """How often each phrase occurs in its text as whole words, and where it first does."""
    phrases, texts = _delimited(phrases), _delimited(texts)
    lengths = tf.strings.length(texts)
    starts = tf.minimum(tf.range(tf.reduce_max(tf.concat([lengths, [1]], 0))), lengths[:, None])
    sizes = tf.broadcast_to(tf.strings.length(phrases)[:, None], tf.shape(starts))
    windows = tf.strings.substr(tf.broadcast_to(texts[:, None], tf.shape(starts)), starts, sizes)
    found = tf.cast(windows == phrases[:, None], tf.int32)
    return tf.reduce_sum(found, 1), tf.argmax(found, axis=1, output_type=tf.int32)


def _delimited(texts: tf.Tensor) -> tf.Tensor:
    """With a line break on either side of every word, so that a part of one no longer matches."""
    unspaced = r"\x{0e00}-\x{0fff}\x{1780}-\x{17ff}\p{Hangul}"
    words = rf"[{unspaced}]|{STAND_IN}\p{{Latin}}*|\d+|{LETTER}+"
    return tf.strings.regex_replace(texts, words, "\n\\0\n")
