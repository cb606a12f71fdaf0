"""What a text is made of: words, numbers, spaces, tags, and spans that must come back as typed.

The patterns are RE2's, so none can backtrack. None looks far beyond what it matches, either, which
keeps the time in proportion to the text.
"""

import enum
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.vectors import among, cut_after, following, matches, places

# A glossary term travels in the text as START source SEPARATOR translation END.
TERM_START, TERM_SEPARATOR, TERM_END = "\ufff9", "\ufffa", "\ufffb"
NO_TERM = TERM_START + TERM_END  # comes back as it is, so it can stand for a text's own START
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
_WORD = rf"{LETTER}+(?:['’]{LETTER}+)*"
_NUMBER = r"\d+(?:[.,'’\x{a0}\x{202f}]\d+)*"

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
_PATH = rf"(?:{_IN_URL}|\({_IN_URL}*\))*(?:[\w/=&#%~+*$@}}\pL-]|\({_IN_URL}*\))"
_NAME = r"\w\x{c0}-\x{24f}"
_ADDRESS = "|".join(
    [
        rf"(?i:[a-z][a-z0-9+]{{1,15}}://|www\.|mailto:){_PATH}",
        rf"[{_NAME}][{_NAME}.+%-]{{0,63}}@[{_NAME}-]+(?:\.[{_NAME}-]+)+",
        rf"(?:\w[\w-]{{0,39}}\.){{1,4}}(?:com|org|net|edu|gov|io)\b(?:/(?:{_PATH})?)?",
    ]
)

_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
SPACE_ENTITY = r"&(?:nbsp|ensp|emsp|thinsp|#160|#[xX]0*[aA]0);"
_QUOTE_ENTITY = r"&(?:quot|apos|shy|[lr][sda]quo|#0*3[49]|#[xX]0*2[27]|#82(?:1[67]|2[01]));"
_LETTER_ENTITY = r"&(?:amp|szlig|[A-Za-z](?:uml|acute|grave|circ|tilde|cedil|ring|slash));"

_ATTRIBUTES = r"""(?:\s+[^\s<>="'/]+(?:\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))?)*\s*"""
_TAG = rf"</?(?:[\pL_][\pL\w:.-]*{_ATTRIBUTES}|\d+)/?>"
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


def _element(*names: str) -> str:
    """An element with all that it holds. One that is never closed is given up at the next."""

    def pattern(name: str) -> str:
        other_tag = "|".join(f"<{name[:size]}[^{name[size]}]" for size in range(len(name)))
        return rf"<{name}(?:\s[^<>]*)?>(?:[^<]|{other_tag})*?<*</{name}\s*>"

    return f"(?i:{'|'.join(map(pattern, names))})"


_INLINE_CODE = _element("code", "kbd", "samp") + r"|`[^`'<\n]+`"
_BLOCK_CODE = _element("pre", "script", "style")
_PINNED = "|".join(
    [
        _INLINE_CODE,
        rf"<(?:{_ADDRESS})>|{_ADDRESS}|{_PLACEHOLDER}|{STAND_IN}\b",
        rf"(?:[A-Za-z]{{0,30}}{_LETTER_ENTITY})+[A-Za-z]*|{_ENTITY}",
    ]
)
_SPAN = f"{TERM}|{NO_TERM}|{_BLOCK_CODE}|{_PINNED}|{_COMMENT}|{_TAG}|(?:{_EMOJI})+"
_TOKEN = f"{_SPAN}|{_SPACE}+|{FULL_STOP}|{_NUMBER}|{_WORD}|."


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
    POINT = enum.auto()  # an emoji, or a tag that holds nothing


MARKS = Kind.OPEN, Kind.CLOSE, Kind.POINT  # taken out of a sentence, and put into its translation

# The first that matches decides.
_KINDS = {
    Kind.BREAK: (
        rf"|{_SPACE}*[{LINE_BREAKS}]{_SPACE}*|\p{{Z}}{{4,}}|(?i:</?(?:{_BLOCKS})(?:[\s/].*)?>.*)"
    ),
    Kind.SPACE: f"{_SPACE}+",
    Kind.TERM: TERM,
    Kind.POINT: (
        rf"(?:{_EMOJI})+|{NO_TERM}|{SPACE_ENTITY}|{_QUOTE_ENTITY}|<[!?].+|<[^\s:<>]*(?::\w+)?(?:\s[^<]*)?/>"
        r"|(?i:<(?:area|base|col|embed|img|input|source|track|wbr)(?:\s.*)?>)"
    ),
    Kind.CLOSE: "</.+",
    Kind.OPEN: _TAG,
    Kind.NUMBER: _NUMBER,
    Kind.WORD: rf"{_WORD}|\pL",
    Kind.SYMBOL: f"{FULL_STOP}|.",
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
    return Tokens(
        typed, tf.gather(tf.gather([*map(int, _KINDS), int(Kind.PINNED)], first), index), row
    )


def pin_arguments(tokens: Tokens, groups: tf.Tensor) -> Tokens:
    """In "Copy <file> to <folder>.", what looks like a tag stands for a word.

    That takes one that no tag of its own group closes.
    """
    typed, kind, _ = tokens

    def pinned() -> tf.Tensor:
        bare = (kind == Kind.OPEN) & matches(typed, _BARE_TAG) & ~matches(typed, _INLINE_HTML)
        apart = is_kind(following(kind, int(Kind.BREAK)), Kind.SPACE, Kind.BREAK)
        apart |= matches(following(typed, ""), r"[.,;:!?)\]=|/]")
        names = tf.strings.lower(tf.strings.regex_replace(typed, r"(?s)^</?([^\s>]*).*", r"\1"))
        names = tf.as_string(groups) + " " + names
        closed = among(names, tf.gather(names, places(kind == Kind.CLOSE)))
        return tf.where(bare & apart & ~closed, int(Kind.PINNED), kind)

    return tokens._replace(kind=tf.cond(tf.reduce_any(kind == Kind.OPEN), pinned, lambda: kind))


def is_kind(kinds: tf.Tensor, *wanted: Kind) -> tf.Tensor:
    return tf.gather([kind in wanted for kind in Kind], kinds)


def term_source(tokens: tf.Tensor) -> tf.Tensor:
    """The tokens, with each glossary term as the text had it."""
    return tf.strings.regex_replace(tokens, f"^{TERM}$", r"\1")


def term_translation(tokens: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(tokens, f"^{TERM}$", r"\2")
