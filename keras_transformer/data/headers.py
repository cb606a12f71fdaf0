"""What the names of columns or keys say about the two sides of a pair."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from keras_transformer.data.languages import Codes, Language, codes_of, fold, from_name

SOURCE, TEXT, TARGET = "source", "text", "target"
_ROLES = dict.fromkeys(("source", "src", "input", "original"), SOURCE) | dict.fromkeys(
    ("target", "tgt", "trg", "output", "translation", "translated", "reference"), TARGET
)
_FILLERS = "term|(?:text|sentence|phrase|word|segment|lang|language)s?"
_KNOWN_WORD = re.compile(rf"(?<![^-/ _])(?:{'|'.join(_ROLES)}|{_FILLERS})(?![^-/ _])")
# Language codes that are everyday words too, so that "it", "es" may well be a pair.
_CODE_OR_WORD = re.compile("am|an|as|be|he|hi|is|it|my|no|or|so|to|cat|her|ice|may|per|run|sun")
# Beside other columns, "id" is seldom Indonesian, and "source_lang" is seldom the source.
_BOOKKEEPING = {"id", "no", "nr", "ts", "cat", "lang", "language"}


class Meaning(NamedTuple):
    role: str | None = None
    language: Language | None = None


def meaning(name: str) -> Meaning:
    """What a name such as "de-DE", "Source text" or "Term (German)" says of its column."""
    name, _, remark = _spaced(name).removesuffix(")").partition("(")
    words, rest = _KNOWN_WORD.findall(name), _KNOWN_WORD.sub("", name).strip("-/ _")
    roles = {_ROLES[word] for word in words if word in _ROLES}
    language = from_name(rest or remark)  # the remark of "English (UK)" is not Ukrainian
    if len(roles) > 1 or not (language or (words and not rest)):
        return Meaning()
    return Meaning(min(roles, default=None), language) if roles or language else Meaning(TEXT)


def names_two_sides(names: Sequence[str]) -> bool:
    """The one rule for a header: two of its names mean different things."""
    return len(set(map(meaning, names)) - {Meaning()}) >= 2


def may_be_words(names: Sequence[str]) -> bool:
    codes = [fold(name) for name in names if any(meaning(name))]
    return len(codes) == 2 and "en" not in codes and any(map(_CODE_OR_WORD.fullmatch, codes))


def may_be_bookkeeping(name: str) -> bool:
    return not _BOOKKEEPING.isdisjoint(re.split("[-/ _]", _spaced(name)))


def may_be_a_label(name: str) -> bool:
    """Unlike "source_text", "term" or "German", a bare "source" need not hold texts."""
    says_text = re.search("text|sentence|phrase|word|term|segment|translat", fold(name))
    return not (says_text or meaning(name).language)


def languages_of(source: str, target: str) -> Codes | None:
    return codes_of(meaning(source).language, meaning(target).language)


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name[:40]!r}" for name in names[:10])


def _spaced(name: str) -> str:
    return fold(re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name))  # "sourceText"
