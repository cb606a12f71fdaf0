"""What a text is made of: words, numbers, spaces, tags, and spans that must come back as typed.

The patterns are RE2's, so none can backtrack. None looks far beyond what it matches, either, which
keeps the time in proportion to the text. A pattern that outgrows RE2's memory runs slowly, and logs
an error at each match. So Unicode's classes, which are large, are used sparingly.
"""

import enum
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.support.vectors import (
    among,
    count_by,
    cut_after,
    following,
    join_by,
    matches,
    partners,
    places,
    previous,
    running_count,
)

# A glossary term travels in the text as START source SEPARATOR translation END.
TERM_START, TERM_SEPARATOR, TERM_END = "\ufff9", "\ufffa", "\ufffb"
NO_TERM = TERM_START + TERM_END  # comes back as it is, so it can stand for a text's own START
LONGEST_TERM = 500  # characters, on either side
_TERM_PART = f"[^{TERM_START}-{TERM_END}]+"
TERM = f"{TERM_START}({_TERM_PART}){TERM_SEPARATOR}({_TERM_PART}){TERM_END}"

# Characters of the scripts that put no spaces between words. Python's `re` reads these too.
IDEOGRAPHS = "\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff61-\uff9f\U00020000-\U0003ffff"
UNSPACED = f"{IDEOGRAPHS}\u0e00-\u0fff\u1780-\u17ff\uff01-\uff60"

ZERO_WIDTH = r"\x{200b}\x{2060}\x{feff}"
LINE_BREAKS = r"\x00\t-\r\x{1c}-\x{1f}\x{85}\x{2028}\x{2029}"
PYTHON_SPACES = r"\p{Z}\t-\r\x{1c}-\x{1f}\x{85}"  # what `str.split` splits at
_SPACE = rf"[\p{{Z}}{LINE_BREAKS}{ZERO_WIDTH}]"
FULL_STOP = "[。！？｡]+[」』”’）]*"  # ends a sentence with no space after it

# Letters are what is left when everything else is taken away, so that ideographs can be too.
LETTER = rf"(?:[^\p{{P}}\p{{S}}\p{{Z}}\p{{C}}0-9{IDEOGRAPHS}]|[\x{{ad}}\x{{200c}}\x{{200d}}])"
# Roughly the same, for markup and addresses.
_LETTERS = r"A-Za-zÀ-ÖØ-öø-\x{5f2}\x{620}-\x{6d3}\x{900}-\x{963}\x{966}-\x{1fff}\x{3041}-\x{d7a3}"
_WORD = rf"{LETTER}+(?:['’]{LETTER}+)*"
# One token holds all that a number's value depends on, and all the parts of a date or a range.
_DIGITS = r"(?:\d{1,3}(?: \d{3})+\b|\d+|\B\.\d+)(?:[.,:/'’x×\x{a0}\x{202f}]\d+)*(?:[eE][-+]?\d+)?"
_SIGN, _CURRENCY = r"(?:\B[-+−–±])?", r"(?:\p{Sc}|EUR|USD|GBP|JPY)"
_AFTER_DIGITS = r"\p{Zs}?(?:\p{Sc}\B|(?:EUR|USD|GBP|JPY|(?i:p\.?m))\b)"
_AMOUNT = rf"{_SIGN}(?:{_CURRENCY}\p{{Zs}}?{_SIGN}{_DIGITS}|{_DIGITS}(?:{_AFTER_DIGITS})?)"
_MIDNIGHT = r"12(?:[:.]\d\d)?\p{Zs}?(?i:a\.?m)\b"  # any other "am" leaves a time as it is
NUMBER = rf"(?:{_MIDNIGHT}|{_AMOUNT})(?:(?i:am)?[‐‑–-]{_AMOUNT})*"

STAND_IN = r"X\d+"  # what the model reads in place of a pinned span

_CONVERSION = (
    r"(?:\.(?:\d+|\*(?:\d+\$)?))?(?:(?:hh|ll|[hlLqjzt])[diouxXeEfgGscn]|[A-Za-z@]|<PRI\w+>)"
)
_FORMAT = rf"(?:[-+#0']*(?:\d+|\*(?:\d+\$)?)|[+#']*){_CONVERSION}"  # not the "%-o" of "20%-off"
# A program fills these in by their order, so a translation has to keep it.
POSITIONAL = rf"%{_FORMAT}|%-[a-z]\b|\{{(?:[:!][^{{}}]*)?\}}"
_PLACEHOLDER = "|".join(
    [
        rf"%(?:\d+\$|\(\w+\)){_FORMAT}|{POSITIONAL}|%%|%\d+|%\([\w:=,.-]+\)",
        r"[$%#]?\{(?:[^{}<\n]|\{[^{}<\n]*\})*\}|\$[A-Za-z_]\w*",
    ]
)
_IN_URL = r'[^\p{Z}\x00-\x1f<>"()“”«»\x{3000}-\x{303f}\x{ff00}-\x{ffff}]'
_PATH = rf"(?:{_IN_URL}|\({_IN_URL}*\))*(?:[\w/=&#%~+*$@}}{_LETTERS}-]|\({_IN_URL}*\))"
_NAME = r"\w\x{c0}-\x{24f}"
_IN_NAME, _ALPHANUMERIC = rf"[{_NAME}./\\+-]", r"[A-Za-z\d\x{c0}-\x{24f}]"
# What marks a run of characters as a path, a file, a host, a version or an identifier.
_NAME_OPENINGS = [
    r"(?:[A-Za-z]:|\\\\\w+)\\(?:[\w .()-]{1,40}\\)*|\B\.[a-z]{2}|localhost",
    r"(?:~|\B\.\.?|\B)/\.?\w|[vV]\d+\.\d|\d+\.\d+\.\d+[-+][A-Za-z]",
    rf"[{_NAME}]{_IN_NAME}{{0,60}}{_ALPHANUMERIC}\.[a-z]",
    rf"(?:[{_NAME}]{_IN_NAME}{{0,60}})?{_ALPHANUMERIC}(?:_{_ALPHANUMERIC}|\.[a-z]{{2}})",
]
_ADDRESS = "|".join(
    [
        rf"(?i:[a-z][a-z0-9+]{{1,15}}://|www\.|mailto:){_PATH}",
        rf"[{_NAME}][{_NAME}.+%-]{{0,63}}@[{_NAME}-]+(?:\.[{_NAME}-]+)+",
        rf"(?:{'|'.join(_NAME_OPENINGS)})(?:{_IN_NAME}*[{_NAME}/])?(?::\d+)?(?:[/?#]{_PATH})?",
    ]
)

_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
SPACE_ENTITY = r"&(?:nbsp|ensp|emsp|thinsp|#160|#[xX]0*[aA]0);"
_QUOTE_ENTITY = r"&(?:quot|apos|shy|[lr][sda]quo|#0*3[49]|#[xX]0*2[27]|#82(?:1[67]|2[01]));"
_LETTER_ENTITY = r"&(?:amp|szlig|[A-Za-z](?:uml|acute|grave|circ|tilde|cedil|ring|slash));"

_ATTRIBUTE = r"""(?:\s+[^\s<>="'/]+(?:\s*=\s*(?:"[^"{0}]*"|'[^'{0}]*'|[^\s<>"']+))?)"""
# Only a few values may hold a "<", or a tag that never ends could run on over all the others.
_PLAIN_ATTRIBUTES = _ATTRIBUTE.format("<") + "*"
_ATTRIBUTES = rf"(?:{_PLAIN_ATTRIBUTES}{_ATTRIBUTE.format('')}){{0,4}}{_PLAIN_ATTRIBUTES}\s*"
_TAG = rf"</?(?:[{_LETTERS}_][{_LETTERS}\w:.-]*{_ATTRIBUTES}|\d+)/?>"
_COMMENT = r"<!--(?:[^<]|<[^!])*?-->|<!\[CDATA\[(?:[^<]|<[^!])*?\]\]>|<[!?][A-Za-z][^<>]*>"
_BLOCKS = (
    "address|article|aside|blockquote|body|br|caption|dd|details|div|dl|dt|entry|fieldset|"
    "figcaption|figure|footer|form|h[1-6]|head|header|hr|html|item|legend|li|link|listitem|main|"
    "meta|nav|ol|option|p|para|pre|row|script|section|select|style|summary|table|tbody|td|"
    "textarea|tfoot|th|thead|title|tr|ul"
)
_BARE_TAG = r"<[^=<>]+>"  # it has no attribute with a value
_INLINE_HTML = (
    r"(?i:<(?:a|abbr|b|big|cite|del|em|font|i|ins|mark|q|s|small|span|strong|sub|sup|tt|u|\d+)>)"
)
_EMOJI = (
    r"(?:[0-9#*]\x{fe0f}?\x{20e3}|[\x{2300}-\x{23ff}\x{2600}-\x{27bf}\x{2b00}-\x{2bff}"
    r"\x{1f000}-\x{1faff}]|[\pS\pP]\x{fe0f})[\x{fe0e}\x{fe0f}\x{200d}\x{e0020}-\x{e007f}]*"
)
# Elements that come back as typed, with all that they hold.
_SCRIPT = r"(?i:<(?:script|style)(?:\s.*)?>)"
_UNTOUCHED = (
    rf"""{_SCRIPT}|(?i:<(?:code|kbd|samp|pre)(?:\s.*)?>|<.*\stranslate\s*=\s*["']?no\b.*)"""
)
_LINK_NAME = r"\[[\w .-]{0,60}\]"
_LINK_END = rf"\](?:\((?:[^()\n]|\([^()\n]*\))*\)|{_LINK_NAME})"  # in Markdown
_FOOTNOTE = (
    rf"\[(?:\d+|[a-z]){_LINK_END}|\[\^?\d{{1,3}}(?:[,–-] ?\d{{1,3}})*\]"
    rf"|\[(?:[a-z ]|citation needed)\]\B|[¹²³⁰⁴-⁹†‡]+|(?i:<sup>)[^<{_LETTERS}]+(?i:</sup>)"
)
_INFO = r"(?:[\w{][^`\n]*| [\w+#-]*)?\r?\n"  # a fence's first line
_FENCE = rf"````+{_INFO}.*?(?:````+|\z)|```{_INFO}.*?(?:\n[ \t>]*```+|\z)|~~~{_INFO}.*?\n *~~~"
# No span ends after a space or a bracket, as it would between `two' quoted `words'.
_INLINE_CODE = r"``+(?:[^`\n]|`[^`\n])+``+|\B`[^`\n]*[^`\s(]`|`[ (]`|``+|~~~~+"
_PINNED = "|".join(
    [
        _INLINE_CODE,
        rf"<(?:{_ADDRESS})>|(?:{_LINK_NAME}: +)?(?:{_ADDRESS})|{_PLACEHOLDER}|{STAND_IN}\b",
        rf"(?:[A-Za-z]{{0,30}}{_LETTER_ENTITY})+[A-Za-z]*|{_ENTITY}",
    ]
)
_MARK = rf"{_FOOTNOTE}|{_COMMENT}|{_TAG}|{_LINK_END}|\B!\[|(?:{_EMOJI})+"
_QUOTED_LINE = rf"\p{{Zs}}?\r?\n *>+(?:{_SPACE}>*)+"  # in an e-mail
_STOPS = rf"{FULL_STOP}|\.+"
_TOKEN = "|".join(
    [TERM, NO_TERM, _FENCE, _PINNED, _MARK, _QUOTED_LINE, f"{_SPACE}+", NUMBER, _STOPS, _WORD, "."]
)


class Kind(enum.IntEnum):
    SYMBOL = 0  # punctuation, and any other character
    WORD = enum.auto()  # or one ideograph
    NUMBER = enum.auto()
    TERM = enum.auto()
    PINNED = enum.auto()  # a placeholder, an address or code: it stands where a word would
    SPACE = enum.auto()
    BREAK = enum.auto()  # a line break, a tab, a block tag, or the end of a text
    OPEN = enum.auto()
    CLOSE = enum.auto()
    POINT = enum.auto()  # an emoji, a footnote mark, or a tag that holds nothing


MARKS = Kind.OPEN, Kind.CLOSE, Kind.POINT  # taken out of a sentence, and put into its translation

# The first that matches decides.
_KINDS = {
    Kind.BREAK: (
        rf"|{_SPACE}*[{LINE_BREAKS}]{_SPACE}*|\p{{Z}}{{4,}}|(?i:</?(?:{_BLOCKS})(?:[\s/].*)?>)"
        rf"|(?:```|~~~).*\n.*|{_QUOTED_LINE}"
    ),
    Kind.SPACE: f"{_SPACE}+",
    Kind.TERM: TERM,
    Kind.POINT: (
        rf"(?:{_EMOJI})+|{NO_TERM}|{SPACE_ENTITY}|{_QUOTE_ENTITY}|<[!?].+|<[^\s:<>]*(?::\w+)?(?:\s.*)?/>"
        r"|(?i:<(?:area|base|col|embed|img|input|source|track|wbr)(?:\s.*)?>)"
        rf"|{_FOOTNOTE}"
    ),
    Kind.CLOSE: f"</.+|{_LINK_END}",
    Kind.OPEN: _TAG,
    Kind.NUMBER: NUMBER,
    Kind.WORD: rf"{_WORD}|\pL",
    Kind.SYMBOL: f"{_STOPS}|.",
}


class Tokens(NamedTuple):
    """The tokens of several texts in turn. Each text's last is an empty `BREAK`."""

    typed: tf.Tensor  # a text is its tokens, joined
    kind: tf.Tensor
    row: tf.Tensor  # the text's place in the batch


def lex(texts: tf.Tensor) -> Tokens:
    """Bytes that are not UTF-8 become U+FFFD.

    >>> [token.decode() for token in lex(tf.constant(["Hi, <b>{name}</b>!"])).typed.numpy()]
    ['Hi', ',', ' ', '<b>', '{name}', '</b>', '!', '']
    """
    typed, row = cut_after(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), _TOKEN)
    different, index = tf.unique(typed)
    found = [matches(different, pattern) for pattern in _KINDS.values()]
    first = tf.argmax(tf.cast(tf.stack([*found, different == different]), tf.int32))
    kind = tf.gather(tf.gather([*map(int, _KINDS), int(Kind.PINNED)], first), index)
    tokens = Tokens(typed, kind, row)
    has_markup = tf.reduce_any(matches(different, f"{_UNTOUCHED}|{_LINK_END}"))
    return tf.cond(has_markup, lambda: _join_untouched(_open_links(tokens)), lambda: tokens)


def _open_links(tokens: Tokens) -> Tokens:
    """A "[" is a tag if a link's target closes it."""
    typed, kind, row = tokens
    opens, ends_link = matches(typed, r"!?\["), matches(typed, _LINK_END)
    closes = partners(row, opens, ends_link | (typed == "]"))
    is_link = (closes >= 0) & tf.gather(ends_link, tf.maximum(closes, 0))
    return tokens._replace(kind=tf.where(is_link, int(Kind.OPEN), kind))


def _join_untouched(tokens: Tokens) -> Tokens:
    """Code, and an element that says `translate="no"`, become one token: a block, or a span."""
    typed, kind, row = tokens
    keys, size = tf.as_string(row) + " " + _names(typed), tf.size(typed)
    is_tag = is_kind(kind, Kind.OPEN, Kind.CLOSE, Kind.BREAK) & matches(typed, "<.*[^/]>")
    is_end = is_tag & matches(typed, "</.*")
    closes = partners(keys, is_tag & ~is_end, is_end, nests=~matches(typed, _SCRIPT))
    opens = (closes >= 0) & matches(typed, _UNTOUCHED)
    ends = count_by(opens, tf.maximum(closes, 0), size)
    inside = tf.cumsum(tf.cast(opens, tf.int32) - ends, exclusive=True) > 0
    kind, kept = tf.where(opens & (kind != Kind.BREAK), int(Kind.PINNED), kind), places(~inside)
    typed = join_by(typed, running_count(~inside) - 1, tf.size(kept))
    return Tokens(typed, tf.gather(kind, kept), tf.gather(row, kept))


def _names(tags: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(tf.strings.regex_replace(tags, r"(?s)^</?([^\s>]*).*", r"\1"))


def pin_arguments(tokens: Tokens, groups: tf.Tensor) -> Tokens:
    """In "Copy <file> to <folder>.", what looks like a tag stands for a word.

    That takes one that no tag of its own group closes.
    """
    typed, kind, _ = tokens

    def pinned() -> tf.Tensor:
        bare = (kind == Kind.OPEN) & matches(typed, _BARE_TAG) & ~matches(typed, _INLINE_HTML)
        apart = is_kind(following(kind, int(Kind.BREAK)), Kind.SPACE, Kind.BREAK)
        apart |= matches(following(typed, ""), r"[.,;:!?)\]=|/]")
        names = tf.as_string(groups) + " " + _names(typed)
        closed = among(names, tf.gather(names, places(kind == Kind.CLOSE)))
        return tf.where(bare & apart & ~closed, int(Kind.PINNED), kind)

    return tokens._replace(kind=tf.cond(tf.reduce_any(kind == Kind.OPEN), pinned, lambda: kind))


def is_kind(kinds: tf.Tensor, *wanted: Kind) -> tf.Tensor:
    return tf.gather([kind in wanted for kind in Kind], kinds)


def has_long_term(texts: tf.Tensor) -> tf.Tensor:
    """Whether a side of any glossary term in them is over the limit."""
    parts, _ = cut_after(texts, f"[{TERM_START}-{TERM_END}]")
    is_side = matches(previous(parts, ""), f".*[{TERM_START}{TERM_SEPARATOR}]")
    is_side &= matches(parts, f".*[{TERM_SEPARATOR}{TERM_END}]")
    return tf.reduce_any(is_side & (tf.strings.length(parts, unit="UTF8_CHAR") > LONGEST_TERM + 1))


def term_source(tokens: tf.Tensor) -> tf.Tensor:
    """The tokens, with each glossary term as the text had it."""
    return tf.strings.regex_replace(tokens, f"^{TERM}$", r"\1")


def term_translation(tokens: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(tokens, f"^{TERM}$", r"\2")
