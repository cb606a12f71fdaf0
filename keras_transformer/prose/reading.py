"""What the model is shown of each token, and what comes back in its place."""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.prose.characters import Spelling, composed, lower, plain, title, upper
from keras_transformer.prose.clauses import Lengths, clause_cuts, cut_for_any_model
from keras_transformer.prose.lexer import (
    MARKS,
    SPACE_ENTITY,
    UNSPACED,
    ZERO_WIDTH,
    Kind,
    Tokens,
    is_kind,
    pin_arguments,
    term_source,
    term_translation,
)
from keras_transformer.support.vectors import (
    count_by,
    following,
    group_total,
    join_by,
    matches,
    places,
    previous,
    running_count,
    total_before,
)
from keras_transformer.tokenizers.tokenizer import Tokenizer

_CAPITALS_IN_A_SHOUT = 3  # fewer are an abbreviation
# What counts towards a sentence's length, in pieces. A mark counts a little, to bound their number.
_STAND_IN_SIZE, _MARK_SIZE = 3.0, 0.25


class Reading(NamedTuple):
    """A value for each token."""

    kind: tf.Tensor
    shown: tf.Tensor  # to the model
    written: tf.Tensor  # what comes back, if the token is copied, pinned or a mark
    required: tf.Tensor  # what the model's answer must hold for it, or ""


class Segments(NamedTuple):
    """The segment of each token, and then a value for each segment."""

    of_tokens: tf.Tensor
    row: tf.Tensor
    is_sentence: tf.Tensor  # or else it is copied
    in_capitals: tf.Tensor


class Reader:
    """Reads texts for a model with these vocabularies, in sentences of these lengths."""

    def __init__(self, source: Tokenizer, target: Tokenizer, lengths: Lengths) -> None:
        self.source = Spelling(source)
        self.target = self.source if target is source else Spelling(target)
        self._lengths = lengths
        # A model that never saw such characters could not copy them.
        self._has_stand_ins = self.source.has("X123456789") and self.target.has("X123456789")

    def __call__(self, texts: tf.Tensor, hidden: Any = ()) -> tuple[Reading, Segments]:
        """`hidden` holds the places of the numbers and terms that an earlier search has lost."""
        tokens, cuts = cut_for_any_model(texts)
        # A sentence must be read the same alone, without the tags of the others.
        tokens = pin_arguments(tokens, cuts.segments())
        shown, in_capitals = self._sentence_case(tokens, cuts.segments())
        written = term_translation(tokens.typed)
        kind, shown, sizes = self._spell(tokens.kind, shown, written)
        written = tf.where(in_capitals & (tokens.kind == Kind.TERM), upper(written), written)
        terms = tf.where(kind == Kind.TERM, composed(term_translation(tokens.typed)), "")

        unspelled = (kind == Kind.PINNED) & (tokens.kind == Kind.NUMBER)
        before, after = _affixes(kind, shown, unspelled, cuts.segments())
        kind = tf.where(before | after, int(Kind.PINNED), kind)
        # Pinned spans with at most a space between them become one, and so keep their order.
        pinned = kind == Kind.PINNED
        pinned |= (kind == Kind.SPACE) & previous(pinned, False) & following(pinned, False)
        pinned &= ~cuts.layout
        joins = pinned & previous(pinned, False) & ~cuts.starts
        kept = places(~joins)
        written = join_by(written, running_count(~joins) - 1, tf.size(kept))
        kind, shown, sizes, terms, in_capitals, row, cuts = tf.nest.map_structure(
            lambda values: tf.gather(values, kept),
            (kind, shown, sizes, terms, in_capitals, tokens.row, cuts),
        )

        segments = clause_cuts(Tokens(written, kind, row), cuts, sizes, self._lengths).segments()
        count = tf.size(tf.math.segment_max(segments, segments))
        is_word = (kind == Kind.WORD) & matches(shown, r".*\pL.*") & ~cuts.layout
        words = count_by(is_word, segments, count)
        is_sentence = (words > 0) | (count_by(kind == Kind.TERM, segments, count) > 1)
        hidden = tf.cast(hidden, tf.int32)
        kind, shown, written = tf.cond(
            tf.size(hidden) > 0,
            lambda: self._replace(Reading(kind, shown, written, terms), hidden, segments),
            lambda: (kind, shown, written),
        )
        kind, shown = self._hide(kind, shown, written, segments)
        required = tf.where(kind == Kind.PINNED, shown, tf.where(kind == Kind.TERM, terms, ""))
        return Reading(kind, shown, written, required), Segments(
            of_tokens=segments,
            row=tf.math.segment_max(row, segments),
            is_sentence=is_sentence,
            in_capitals=count_by(in_capitals, segments, count) > 0,
        )

    def _sentence_case(self, tokens: Tokens, sentences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The tokens, in lower case if their sentence is in capitals; and whether it is."""
        typed = composed(term_source(tokens.typed))
        words = tf.where(is_kind(tokens.kind, Kind.WORD, Kind.TERM), typed, "")
        others = tf.cast(matches(words, r".*[\p{Ll}\p{Lo}].*"), tf.int32)
        capitals = tf.strings.length(words, unit="UTF8_CHAR")
        capitals *= tf.cast(matches(words, r"\p{Lu}.*"), tf.int32)
        in_capitals = (group_total(others, sentences) == 0) & self.source.prefers_lower_case
        in_capitals &= group_total(capitals, sentences) >= _CAPITALS_IN_A_SHOUT

        keeps_initial = (total_before(capitals, sentences) == 0) | matches(words, "I(?:['’].*)?")
        lowered = tf.where(keeps_initial, title(words), lower(words))
        return tf.where(in_capitals & (words != ""), lowered, typed), in_capitals

    def _spell(
        self, kind: tf.Tensor, shown: tf.Tensor, written: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Each token's first form that the vocabulary can spell, and its size. With none, it is
        pinned if it is a word, and becomes a mark if it is a symbol."""
        read = is_kind(kind, Kind.WORD, Kind.NUMBER, Kind.TERM, Kind.SYMBOL)
        different, index = tf.unique(tf.where(read, shown, ""))
        plain_forms = plain(different)
        forms = tf.concat([different, plain_forms, tf.strings.lower(plain_forms)], 0)
        known, sizes, bare_space = self.source.spells(forms)
        known &= sizes <= self._lengths.longest
        first = tf.argmax(tf.cast(tf.reshape(known, [3, -1]), tf.int32), output_type=tf.int32)
        form = tf.gather(first, index) * tf.size(different) + index
        shown, known, sizes, bare_space = (
            tf.gather(values, form) for values in (forms, known, sizes, bare_space)
        )
        # A token that is measured alone gets a space before it.
        sizes -= tf.cast(bare_space & ~previous(kind == Kind.SPACE, True), tf.int32)

        # The model has to write these too.
        kept = (kind == Kind.TERM) | ((kind == Kind.SYMBOL) & matches(shown, r"\pS"))
        different, index = tf.unique(
            tf.where(kept, tf.where(kind == Kind.TERM, written, shown), "")
        )
        writable, own_sizes, _ = (
            tf.gather(x, index) for x in self.target.spells(composed(different))
        )
        sizes = tf.where(kind == Kind.TERM, tf.maximum(sizes, own_sizes), sizes)
        known &= writable & (sizes <= self._lengths.longest)

        unknown = tf.where(kind == Kind.SYMBOL, int(Kind.POINT), int(Kind.PINNED))
        kind = tf.where(known, kind, unknown)
        fixed = {Kind.PINNED: _STAND_IN_SIZE} | dict.fromkeys(MARKS, _MARK_SIZE)
        fixed_sizes = tf.gather([fixed.get(each, 0.0) for each in Kind], kind)
        return kind, shown, tf.where(read & known, tf.cast(sizes, tf.float32), fixed_sizes)

    def _replace(
        self, tokens: Reading, chosen: tf.Tensor, segments: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Show a term's translation in its place, so that the model has no word of its own for it.

        Pin a number, with the letters that touch it, and a term that the model cannot read.
        """
        kind, shown, written, terms = tokens
        chosen = count_by(chosen >= 0, chosen, tf.size(kind)) > 0
        is_term, number = chosen & (kind == Kind.TERM), chosen & (kind == Kind.NUMBER)
        pinned = number | (is_term & ~self.source.spells(tf.where(is_term, terms, ""))[0])

        prefix, suffix = _affixes(kind, shown, number, segments)
        before, after = (tf.where(x, written, "") for x in (prefix, suffix))
        written = previous(before, "") + written + following(after, "")
        shown, written = (tf.where(prefix | suffix, "", x) for x in (shown, written))
        kind = tf.where(pinned, int(Kind.PINNED), tf.where(prefix | suffix, int(Kind.SYMBOL), kind))
        return kind, tf.where(is_term, terms, shown), written

    def _hide(
        self, kind: tf.Tensor, shown: tf.Tensor, written: tf.Tensor, segments: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Show a stand-in for each pinned span, and nothing for a mark."""
        word = is_kind(kind, Kind.WORD, Kind.NUMBER, Kind.TERM) & ~matches(shown, f"[{UNSPACED}]+")
        after_word, before_word = previous(word, False), following(word, False)
        # The model would read a stand-in that touches a word as a part of that word.
        lifted = (kind == Kind.PINNED) & (after_word | before_word | (not self._has_stand_ins))
        kind = tf.where(lifted, int(Kind.POINT), kind)
        pinned, point = kind == Kind.PINNED, kind == Kind.POINT
        stand_ins = "X" + tf.as_string(total_before(tf.cast(pinned, tf.int32), segments) + 1)

        parts_words = after_word & before_word & ~matches(written, "[<&].*")
        before_punctuation = point & matches(following(shown, ""), "[.,;:!?)]")
        space = (kind == Kind.SPACE) & ~matches(written, f"[{ZERO_WIDTH}]+")
        space &= ~following(before_punctuation, False)
        space |= point & (parts_words | matches(written, SPACE_ENTITY))
        # In "<b>File</b><b>Open</b>", the tags alone part two words.
        opens_name = (kind == Kind.OPEN) & following(matches(shown, r"\p{Lu}.*"), False)
        space |= (kind == Kind.CLOSE) & after_word & following(opens_name, False)
        shown = tf.where(is_kind(kind, *MARKS), "", shown)
        return kind, tf.where(pinned, stand_ins, tf.where(space, " ", shown))


def _affixes(
    kind: tf.Tensor, shown: tf.Tensor, numbers: tf.Tensor, segments: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The letters before these numbers, as in "A380", and those after them, as in "1990s"."""
    word = (kind == Kind.WORD) & ~matches(shown, f"[{UNSPACED}]+")
    after = word & previous(numbers, False) & (segments == previous(segments, -1))
    return word & following(numbers, False) & (segments == following(segments, -1)) & ~after, after
