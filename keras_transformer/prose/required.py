"""The phrases that a sentence's translation must hold: stand-ins, glossary terms, long numbers."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.lexer import LETTER, POSITIONAL, Kind
from keras_transformer.prose.reading import Reading
from keras_transformer.prose.vectors import matches, occurrence, places, previous, total_before

_SEPARATOR = r"(\d)[.,:'’\p{Z}](\d)"
_NUMBER = r"\d+(?:[.,'’\p{Z}]\d+)*"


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
    """From the tokens of `count` sentences, given the sentence of each."""
    repeated = occurrence(tf.as_string(sentences) + " " + reading.required) > 0
    # A second mention of a term may well become a pronoun.
    chosen = places((reading.required != "") & ~(repeated & (reading.kind == Kind.TERM)))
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
    """How often each phrase occurs in its text as whole words, and where it first does.

    A number may have other separators there, or none.
    """
    numbers = matches(phrases, _NUMBER)
    phrases = tf.where(numbers, _without_separators(phrases), phrases)
    texts = tf.concat([texts, tf.where(numbers, _without_separators(texts), "")], 0)
    phrases, texts = _delimited(tf.concat([phrases, phrases], 0)), _delimited(texts)

    lengths = tf.strings.length(texts)
    starts = tf.minimum(tf.range(tf.reduce_max(tf.concat([lengths, [1]], 0))), lengths[:, None])
    sizes = tf.broadcast_to(tf.strings.length(phrases)[:, None], tf.shape(starts))
    windows = tf.strings.substr(tf.broadcast_to(texts[:, None], tf.shape(starts)), starts, sizes)
    as_written, as_digits = tf.split(tf.cast(windows == phrases[:, None], tf.int32), 2)
    counts = tf.maximum(tf.reduce_sum(as_written, 1), tf.reduce_sum(as_digits, 1))
    return counts, tf.argmax(as_written, axis=1, output_type=tf.int32)


def _without_separators(texts: tf.Tensor) -> tf.Tensor:
    for _ in range(2):  # matches cannot overlap, as the two in "1.2.3" do
        texts = tf.strings.regex_replace(texts, _SEPARATOR, r"\1\2")
    return texts


def _delimited(texts: tf.Tensor) -> tf.Tensor:
    """With a line break on either side of every word, so that a part of one no longer matches."""
    words = rf"\d+|[\x{{0e00}}-\x{{0fff}}\x{{1780}}-\x{{17ff}}\p{{Hangul}}]|{LETTER}+"
    return tf.strings.regex_replace(texts, words, "\n\\0\n")
