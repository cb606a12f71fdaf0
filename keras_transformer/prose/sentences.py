"""Where sentences end. A text becomes segments: its sentences, and the layout between them."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.lexer import (
    FULL_STOP,
    MARKS,
    UNSPACED,
    Kind,
    Tokens,
    is_kind,
    lex,
    pin_arguments,
    term_source,
)
from keras_transformer.prose.vectors import (
    count_by,
    join_by,
    matches,
    places,
    previous,
    running_count,
)

# Python's `re` reads these two as well.
LANGUAGE_TOKEN = r" *(?:>>[\w-]+<<|<2[\w-]+>) *"  # Marian's, and MADLAD's
NEEDS_NO_SPACE = f".*[{UNSPACED}][”’]*"  # a sentence after which the next may follow at once

# No sentence ends with one of these.
_TITLES = (
    "Mr|Mrs|Ms|Mx|Dr|Prof|Rev|Fr|Hr|Hon|Gen|Col|Maj|Capt|Lt|Sgt|Cpl|Adm|Sen|Rep|Gov|Pres|Mt|Ft|"
    r"Mme|Mlle|Sra|Dra|MR|MRS|DR|PROF|vs|cf|viz|approx|[eE]\.g|[iI]\.e|z\. ?B|d\. ?h|bzw|ca|vgl|"
    r"ggf|evtl|inkl|sog|Nr|p\. ?ex|ул|им"
)
# These are mostly part of a name, and end a sentence only before a word that often opens one.
_IN_NAMES = r"\p{Lu}|(?:\pL\.)+\pL|Ph\.D|St|Jr|Sr|Inc|Ltd|Co|Corp|Bros|Ave|Blvd|Rd|Dept|Univ|v"
_OPENERS = (
    "A|An|The|This|That|These|Those|There|Then|I|You|He|She|It|We|They|My|Your|His|Her|Its|Our|"
    "Their|But|And|So|However|If|When|While|In|On|At|As|For|To|After|Before|Now|What|Why|How|Who|"
    "Please|Do|Der|Die|Das|Ein|Eine|Er|Sie|Es|Wir|Ich|Le|La|Les|Il|Elle|El|Los"
)
# These end a sentence only before a capital.
_ABBREVIATIONS = (
    r"\p{Ll}|(?i:etc|al|usw|incl|excl|esp|est|misc|dept|govt|min|max|sec|fig|vol|ch|pp|eq|ed|eds|"
    r"ref|tel|ext|oz|eg|ie|mio|mrd|abs|jan|feb|apr|jun|jul|aug|sep|sept|oct|okt|nov|dec|dez|"
    r"[b-df-hj-np-tv-xz]+)|Mar|Mon|Tue|Tues|Wed|Thu|Thurs|Fri|Sat|Sun"
)
_BEFORE_ORDINALS = "(?i:am|im|vom|zum|zur|beim|der|die|das|den|dem|des|seine[mnr]?|ihre[mnr]?)"
_MONTHS = "Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember"

# Each pattern reads a space's surroundings, in which the space itself is a tab.
_CLOSERS = r"""["'”’“‘»«)\]]"""
_STOP = rf"[.!?…‽।॥؟۔։።။。！？]{_CLOSERS}*"
_WORD_START = r".*[^\pL\pM\d'’]"
_BULLET = r"(?:[-*+•·–—>#]+|\d{1,3}[.)])"
_LAYOUT = rf".*\n *\t.*|.*\t *\n.*|.*(?:\n|{_STOP} ) *(?:{_BULLET} +)*{_BULLET} *\t.*"
_AFTER_STOP = rf".*{_STOP} *\t.*"
_GOES_ON = "|".join(
    [
        rf"{_WORD_START}(?:{_TITLES})\. *\t.*",
        rf"{_WORD_START}(?:{_ABBREVIATIONS})\. *\t *(?:[\p{{Ll}}\d(]|\p{{Lu}}\.).*",
        rf"{_WORD_START}(?i:no|nos|art)\. *\t *\d.*",
        rf"{_WORD_START}{_BEFORE_ORDINALS} \d{{1,3}}\. *\t.*",
        rf".*\D\d{{1,2}}\. *\t *(?:und|bis|{_MONTHS})\b.*",
        rf".*(?:{_CLOSERS}|\.\.|…) *\t *\p{{Ll}}.*",  # "Why?" she asked.
        r".*\t *[.,;:!?)»].*",
    ]
)
_IN_A_NAME = rf"{_WORD_START}(?:{_IN_NAMES})\. *\t.*"
_BEFORE_OPENER = rf""".*\t *["“]?(?:{_OPENERS})[ ,'’].*"""
_TOKENS_BEFORE, _TOKENS_AFTER = 8, 4


class Cuts(NamedTuple):
    """For each token, whether it is layout, and whether a segment starts there regardless."""

    layout: tf.Tensor
    starts: tf.Tensor

    def segments(self) -> tf.Tensor:
        """Each token's segment, counted over the batch. A token of layout is one by itself."""
        return running_count(self.starts | self.layout | previous(self.layout, True)) - 1


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def split_sentences(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The texts' segments; whether each is a sentence, and not layout; and the row of each.

    >>> parts, is_sentence, _ = split_sentences(["Dr. Who came. It cost 3.50!\\n"])
    >>> parts[is_sentence].numpy().tolist()
    [b'Dr. Who came.', b'It cost 3.50!']
    """
    return joined_segments(*cut_sentences(texts))


def sentence_counts(texts: tf.Tensor) -> tf.Tensor:
    _, is_sentence, rows = split_sentences(texts)
    return count_by(is_sentence, rows, tf.size(texts))


def joined_segments(tokens: Tokens, cuts: Cuts) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    segments = cuts.segments()
    rows = tf.math.segment_max(tokens.row, segments)
    has_letter = (tokens.kind == Kind.WORD) & matches(tokens.typed, r".*\pL.*")
    words = count_by(has_letter | (tokens.kind == Kind.TERM), segments, tf.size(rows))
    return join_by(tokens.typed, segments, tf.size(rows)), words > 0, rows


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def cut_sentences(texts: tf.Tensor) -> tuple[Tokens, Cuts]:
    tokens = lex(texts)
    tokens = pin_arguments(tokens, tokens.row)
    return tokens, sentence_cuts(tokens)


def sentence_cuts(tokens: Tokens) -> Cuts:
    spaces = places(tokens.kind == Kind.SPACE)
    around = _surroundings(tokens, spaces)
    in_a_name = matches(around, _IN_A_NAME) & ~matches(around, _BEFORE_OPENER)
    ends = matches(around, _AFTER_STOP) & ~matches(around, _GOES_ON) & ~in_a_name
    layout = tf.tensor_scatter_nd_update(
        tokens.kind == Kind.BREAK, spaces[:, None], ends | matches(around, _LAYOUT)
    )
    after_stop = previous(matches(tokens.typed, FULL_STOP), False)
    return Cuts(layout, after_stop)


def _surroundings(tokens: Tokens, spaces: tf.Tensor) -> tf.Tensor:
    """The text around each space, with no marks, and with a plain word for each pinned span."""
    seen = ~is_kind(tokens.kind, *MARKS)
    outlines = {Kind.SPACE: " ", Kind.BREAK: "\n", Kind.PINNED: "Name"}
    outline = tf.gather([outlines.get(kind, "") for kind in Kind], tokens.kind)
    outline = tf.gather(tf.where(outline == "", term_source(tokens.typed), outline), places(seen))
    padded = tf.concat([["\n"] * _TOKENS_BEFORE, outline, ["\n"] * _TOKENS_AFTER], 0)
    window = tf.range(_TOKENS_BEFORE + 1 + _TOKENS_AFTER)
    around = tf.gather(padded, tf.gather(running_count(seen) - 1, spaces)[:, None] + window)
    return tf.strings.reduce_join(tf.where(window == _TOKENS_BEFORE, "\t", around), axis=1)
