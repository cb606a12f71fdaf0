"""The words of texts, as `str.split` counts them, each as the model would read it."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.characters import title
from keras_transformer.prose.lexer import PYTHON_SPACES, TERM_START, Kind
from keras_transformer.prose.reading import Reader
from keras_transformer.support.vectors import join_by, matches, previous


class Words(NamedTuple):
    shown: tf.Tensor  # with a space before it; "" for one that the model does not see
    owner: tf.Tensor  # its text


def as_typed(texts: tf.Tensor) -> Words:
    spaced = tf.strings.regex_replace(texts, f"[{PYTHON_SPACES}]", " ")
    words = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    return Words(" " + words.values, tf.cast(words.indices[:, 0], tf.int32))


def as_read(texts: tf.Tensor, read: Reader, is_output: bool = False) -> Words:
    """A token that holds spaces, such as a tag, counts for the first of its words."""
    texts = tf.strings.regex_replace(texts, TERM_START, "\ufffd")
    (kind, shown, typed, _), segments = read(texts)
    is_read, in_capitals, row = (
        tf.gather(x, segments.of_tokens)
        for x in (segments.is_sentence, segments.in_capitals, segments.row)
    )
    if is_output:  # its own capitals are lost, and the form with fewer pieces is the likelier
        sizes = [read.source.spells(x)[1] for x in (title(shown), shown)]
        is_name = in_capitals & (kind == Kind.WORD) & (sizes[0] < sizes[1])
        shown = tf.where(is_name, title(shown), shown)

    goes_on = matches(typed, f"[^{PYTHON_SPACES}].*")
    goes_on &= previous(matches(typed, f".*[^{PYTHON_SPACES}]"), False) & (row == previous(row, -1))
    owners = as_typed(typed).owner
    counts = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, tf.size(typed))
    firsts = tf.cumsum(counts - tf.cast(goes_on, tf.int32)) - counts
    words = as_typed(texts).owner
    shown = tf.where(is_read & (counts > 0) & (shown != " "), shown, "")
    shown = join_by(shown, tf.minimum(firsts, tf.size(words)), tf.size(words) + 1)[:-1]
    return Words(tf.where(shown == "", "", " " + shown), words)
