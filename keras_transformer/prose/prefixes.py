"""A prefix for a text of several sentences.

The sentences that the prefix has finished stand for the text's first sentences, as they are. The
search goes on from the one that it has begun.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.characters import Spelling, composed, lower, title
from keras_transformer.prose.lexer import MARKS, Kind, Tokens, is_kind, lex
from keras_transformer.prose.reading import Reading, Segments
from keras_transformer.prose.sentences import sentence_cuts
from keras_transformer.support.vectors import (
    among,
    count_by,
    following,
    group_total,
    join_by,
    matches,
    occurrence,
    places,
    previous,
    total_before,
)


class Beginnings(NamedTuple):
    finished: tf.Tensor  # for each text: what the prefix has before the sentence that it has begun
    replaced: tf.Tensor  # for each segment: whether that stands for it
    begun: tf.Tensor  # for each segment: what its translation starts with, as typed
    forced: tf.Tensor  # the same, as the model is to write it
    given: tf.Tensor  # for each token: whether it is a mark that the prefix already has


def no_beginnings(prefixes: tf.Tensor, segments: Segments) -> Beginnings:
    none = tf.fill(tf.shape(segments.row), "")
    nothing = tf.zeros_like(segments.of_tokens, tf.bool)
    return Beginnings(prefixes, none != "", none, none, nothing)


def beginnings(
    prefixes: tf.Tensor, reading: Reading, segments: Segments, spelling: Spelling
) -> Beginnings:
    count = tf.size(prefixes)
    # With one more letter, a prefix that ends between two sentences has begun the second.
    tokens = _pinned_as_in_the_text(lex(prefixes + "A"), reading, segments)
    (typed, kind, row), cuts = tokens, sentence_cuts(tokens)
    parts = cuts.segments()
    typed = tf.where(following(typed, "") == "", tf.strings.regex_replace(typed, "A$", ""), typed)
    lettered = group_total(tf.cast((kind == Kind.WORD) & ~cuts.layout, tf.int32), parts) > 0
    opens = tf.cast(lettered & (parts != previous(parts, -1)), tf.int32)
    available = count_by(segments.is_sentence, segments.row, count)
    current = tf.minimum(tf.math.unsorted_segment_sum(opens, row, count), available)  # from 1
    is_finished = total_before(opens, row) + opens < tf.gather(tf.maximum(current, 1), row)
    is_finished |= tf.gather(available, row) == 0
    finished = join_by(tf.where(is_finished, typed, ""), row, count)
    finished = tf.where(matches(finished, " *"), "", finished)
    typed = tf.where(is_finished, "", typed)

    sentences = tf.cast(segments.is_sentence, tf.int32)
    number, its_current = (
        total_before(sentences, segments.row) + sentences,
        tf.gather(current, segments.row),
    )
    is_current = segments.is_sentence & (number == its_current)
    replaced = (number < its_current) & (tf.gather(finished, segments.row) != "")

    # The n-th "</b>" or "%s" of the prefix is the n-th of its sentence.
    is_span = is_kind(reading.kind, Kind.PINNED, *MARKS) & tf.gather(is_current, segments.of_tokens)
    spans = _keys(
        tf.where(is_span, reading.written, "-"), tf.gather(segments.row, segments.of_tokens)
    )
    ids = tf.unique(tf.concat([spans, _keys(typed, row)], 0)).idx
    ours, theirs = ids[: tf.size(spans)], ids[tf.size(spans) :]
    ours = tf.where(is_span, ours, -1)
    in_prefix = count_by(theirs >= 0, theirs, tf.size(ids)) > 0
    given = is_span & tf.gather(in_prefix, tf.maximum(ours, 0)) & (reading.kind != Kind.PINNED)
    source = tf.gather(
        tf.math.unsorted_segment_max(tf.range(tf.size(ours)), ours, tf.size(ids)), theirs
    )

    in_capitals = count_by(is_current & segments.in_capitals, segments.row, count) > 0
    later_word = total_before(tf.strings.length(typed), row) > 0
    lowered = tf.where(later_word, lower(typed), title(typed))
    forced = tf.where(tf.gather(in_capitals, row), lowered, typed)
    forced = composed(forced)
    forced = tf.where(spelling.spells(forced)[0] & ~is_kind(kind, *MARKS), forced, "")
    forced = tf.where(is_kind(kind, Kind.SPACE, Kind.BREAK) & (typed != ""), " ", forced)
    forced = tf.where(source >= 0, tf.gather(reading.shown, tf.maximum(source, 0)), forced)
    forced = tf.strings.regex_replace(join_by(forced, row, count), " +", " ")
    forced = tf.strings.regex_replace(forced, "^ ", "")

    def for_segments(values: tf.Tensor) -> tf.Tensor:
        return tf.where(is_current, tf.gather(values, segments.row), "")

    begun = join_by(typed, row, count)
    return Beginnings(finished, replaced, for_segments(begun), for_segments(forced), given)


def _pinned_as_in_the_text(tokens: Tokens, reading: Reading, segments: Segments) -> Tokens:
    """A prefix alone cannot tell whether its "<file>" is a tag that will be closed."""
    rows, read = (tf.gather(x, segments.of_tokens) for x in (segments.row, segments.is_sentence))
    spans = tf.as_string(rows) + reading.written
    spans = tf.gather(spans, places(read & (reading.kind == Kind.PINNED)))
    pinned = (tokens.kind == Kind.OPEN) & among(tf.as_string(tokens.row) + tokens.typed, spans)
    return tokens._replace(kind=tf.where(pinned, int(Kind.PINNED), tokens.kind))


def _keys(spans: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    keys = tf.as_string(rows) + " " + spans
    return tf.as_string(occurrence(keys)) + " " + keys
