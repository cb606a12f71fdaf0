"""Cutting a sentence that is too long for the model, at its clauses if it has any."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.lexer import Kind, Tokens, is_kind
from keras_transformer.prose.sentences import Cuts, cut_sentences, joined_segments
from keras_transformer.support.vectors import (
    following,
    group_total,
    join_by,
    matches,
    previous,
    total_before,
)

MAX_CHARACTERS = 1000  # in a sentence, for any model
_LONGEST_WORD = 50  # a longer one counts no more, since it may only be copied
_CONJUNCTIONS = (
    "(?i:and|but|or|so|yet|while|whereas|because|although|though|when|where|which|who|if|unless|"
    "until|und|aber|oder|weil|während|dass|et|mais|ou|pero|porque)"
)
# What a place to cut is worth. One at the very edge of a sentence loses `_BALANCE / 2` of that.
_SEMICOLON, _COMMA, _CONJUNCTION, _SPACE, _BALANCE = 9.0, 4.0, 2.0, 3.0, 10.0
_SMALLEST_SHARE = 0.2  # of a sentence, for a cut that the limit does not force


class Lengths(NamedTuple):
    """A sentence over `longest` is cut: down to `usual` at clauses, and to `longest` anywhere."""

    usual: int
    longest: int


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def split_for_any_model(texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """As `split_sentences`, with the cuts of `cut_for_any_model`; and each segment on one line."""
    tokens, cuts = cut_for_any_model(texts)
    parts, is_sentence, rows = joined_segments(tokens, cuts)
    wraps = (tokens.kind == Kind.SPACE) & matches(tokens.typed, ".*\n.*")
    unwrapped = join_by(tf.where(wraps, " ", tokens.typed), cuts.segments(), tf.size(rows))
    return parts, is_sentence, rows, unwrapped


def cut_for_any_model(texts: tf.Tensor) -> tuple[Tokens, Cuts]:
    """The cuts that need no vocabulary, so that a server can make them before the graph does."""
    tokens, cuts = cut_sentences(texts)
    read = is_kind(tokens.kind, Kind.WORD, Kind.NUMBER, Kind.SYMBOL, Kind.SPACE)
    sizes = tf.minimum(tf.strings.length(tokens.typed, unit="UTF8_CHAR"), _LONGEST_WORD)
    lengths = Lengths(MAX_CHARACTERS, MAX_CHARACTERS)
    return tokens, clause_cuts(tokens, cuts, tf.where(read, sizes, 1), lengths)


def clause_cuts(tokens: Tokens, cuts: Cuts, sizes: tf.Tensor, lengths: Lengths) -> Cuts:
    """`cuts`, and more of them. `sizes` holds each token's length, in the unit of `lengths`."""
    sizes = tf.cast(sizes, tf.float64)  # their running sum must stay exact
    too_long = group_total(sizes, cuts.segments()) > lengths.longest

    def halve_until_short() -> Cuts:
        space = tokens.kind == Kind.SPACE
        worth = _worth(tokens.typed, space)

        def halve(cuts: Cuts, _: tf.Tensor) -> tuple[Cuts, tf.Tensor]:
            segments = cuts.segments()
            total = group_total(sizes, segments)
            share = tf.math.divide_no_nan(total_before(sizes, segments), total)
            off_center = tf.cast(tf.abs(share - 0.5), tf.float32)
            at_clause = (worth > _SPACE) & (off_center < 0.5 - _SMALLEST_SHARE)
            wanted = (total > lengths.longest) | (too_long & at_clause & (total > lengths.usual))
            allowed = wanted & (share > 0) & (share < 1)
            merit = tf.where(allowed, worth - _BALANCE * off_center, -2 * _BALANCE)
            best = allowed & (merit == tf.gather(tf.math.segment_max(merit, segments), segments))
            best &= total_before(tf.cast(best, tf.int32), segments) == 0
            return Cuts(cuts.layout | (best & space), cuts.starts | best), tf.reduce_any(best)

        return tf.while_loop(lambda _, changed: changed, halve, (cuts, tf.constant(True)))[0]

    return tf.cond(tf.reduce_any(too_long), halve_until_short, lambda: cuts)


def _worth(typed: tf.Tensor, space: tf.Tensor) -> tf.Tensor:
    """How good it is to cut before each token."""
    before = previous(typed, "")
    pause = tf.where(matches(before, "[;:；：]"), _SEMICOLON, 0.0)
    pause += tf.where(matches(before, "[,，、،–—-]"), _COMMA, 0.0)
    pause += tf.where(matches(following(typed, ""), _CONJUNCTIONS), _CONJUNCTION, 0.0)
    return tf.where(space | matches(before, "[，、；：]"), _SPACE + pause, 0.0)
