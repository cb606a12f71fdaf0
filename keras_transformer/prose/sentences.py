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
from keras_transformer.support.vectors import (
    count_by,
    following,
    group_total,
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
_LETTERED = r"\(?(?:[A-Za-z]|[ivx]{2,4}|[IVX]{2,4})\)|(?:[a-z]|[ivx]{2,4})\."
_BULLET = rf"(?:[-*+•·–—>#]+|\d{{1,3}}[.)]|\(\d{{1,3}}\)|{_LETTERED})"
_SECTION = r"\d{1,2}(?:\.\d{1,2})+\.?"
_LAYOUT = "|".join(
    [
        r".*\n *\t.*|.*\t *\n.*",
        rf".*\n *(?:{_BULLET} +)*(?:{_BULLET} *\t.*|{_SECTION} *\t *\p{{Lu}}[\p{{Ll}} ].*)",
        rf".*{_STOP} +(?:[-*+•·–—>#]+|\(?(?:\d{{1,3}}|[a-z])\)|\d{{1,3}}\.) *\t.*",
    ]
)
_QUOTE = r"""["'“”„‘’‚«»()]"""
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

_FULL_LINE = 50  # characters
_ONE_BREAK = r"\p{Zs}?\r?\n[ \t>]*"
_DANGLING = (
    "a|an|the|of|to|and|or|not|by|with|for|from|that|is|are|was|were|will|"
    "der|die|das|den|dem|ein|eine|und|oder|nicht|von|mit"
)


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
    is_word = (has_letter | (tokens.kind == Kind.TERM)) & ~cuts.layout
    words = count_by(is_word, segments, tf.size(rows))
    return join_by(tokens.typed, segments, tf.size(rows)), words > 0, rows


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def cut_sentences(texts: tf.Tensor) -> tuple[Tokens, Cuts]:
    tokens = lex(texts)
    tokens = pin_arguments(tokens, tokens.row)
    has_lines = tf.reduce_any(matches(tokens.typed, _ONE_BREAK))
    tokens = tf.cond(has_lines, lambda: _unwrapped(tokens), lambda: tokens)
    return tokens, sentence_cuts(tokens)


def sentence_cuts(tokens: Tokens) -> Cuts:
    typed, kind, _ = tokens
    spaces = places(kind == Kind.SPACE)
    ends = _ends_a_segment(_surroundings(tokens, spaces))
    layout = tf.tensor_scatter_nd_update(kind == Kind.BREAK, spaces[:, None], ends)
    cuts = Cuts(layout, starts=previous(matches(typed, FULL_STOP), False))

    # So is a list's label, and so are quotes that stand only at a sentence's edges.
    in_emoticon = matches(previous(typed, "") + typed, "[:;=-][()]")
    segments, quotes = cuts.segments(), matches(typed, _QUOTE) & ~in_emoticon
    texts = join_by(typed, segments, tf.size(tf.unique(segments).y))
    labels = matches(texts, rf"{_LETTERED}|(?:[A-Z]|[IVX]{{2,4}})\.")
    inner = quotes & (segments == previous(segments, -1)) & (segments == following(segments, -1))
    quotes &= group_total(tf.cast(inner, tf.int32), segments) == 0
    return cuts._replace(layout=layout | quotes | tf.gather(labels, segments))


def _ends_a_segment(around: tf.Tensor) -> tf.Tensor:
    in_a_name = matches(around, _IN_A_NAME) & ~matches(around, _BEFORE_OPENER)
    ends = matches(around, _AFTER_STOP) & ~matches(around, _GOES_ON) & ~in_a_name
    return ends | matches(around, _LAYOUT)


def _unwrapped(tokens: Tokens) -> Tokens:
    """The tokens, with each line break inside a sentence as a space.

    The next line must look as if it goes on. The lines must then show two of three signs: they
    begin with a capital, they end with a stop, and this one is full or ends in a word like "the".
    """
    typed, kind, _ = tokens
    is_break = matches(typed, _ONE_BREAK)
    as_spaces, breaks = (
        tokens._replace(kind=tf.where(is_break, int(Kind.SPACE), kind)),
        places(is_break),
    )
    around = _surroundings(as_spaces, breaks)
    sizes = tf.strings.length(typed, unit="UTF8_CHAR")
    width = tf.gather(previous(group_total(sizes, running_count(kind == Kind.BREAK)), 0), breaks)
    full = (width >= _FULL_LINE) | matches(around, rf"{_WORD_START}(?:{_DANGLING}) *\t.*")
    lower = matches(around, r".*\t *\p{Ll}.*")
    goes_on = (lower | (full & ~matches(around, _BEFORE_OPENER))) & ~_ends_a_segment(around)
    goes_on &= ~matches(around, rf".*[:;|{{}}] *\t.*|.*\t *(?:{_BULLET}|{_SECTION}|\|) .*")

    def with_spaces(chosen: tf.Tensor) -> Tokens:
        kinds = tf.where(chosen, int(Kind.SPACE), int(Kind.BREAK))
        return tokens._replace(kind=tf.tensor_scatter_nd_update(kind, breaks[:, None], kinds))

    segments = sentence_cuts(with_spaces(goes_on)).segments()
    texts = join_by(tf.where(is_kind(kind, *MARKS), "", typed), segments, tf.size(typed))
    begins, ends = (
        tf.gather(matches(texts, pattern), tf.gather(segments, breaks))
        for pattern in (r"\PL*\p{Lu}.*", f".*{_STOP}")
    )
    return with_spaces(goes_on & ((ends & (begins | full)) | (begins & full & lower)))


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
