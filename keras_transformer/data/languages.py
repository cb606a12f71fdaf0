"""Telling which language a code or a column's name stands for."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import babel

from keras_transformer.errors import InputError

_CODE = re.compile(r"([a-z]{2,3})((?:[-_][a-z]{4})?(?:[-_](?:[a-z]{2}|\d{3}))?)")
# A column may be named in any of these: "German", "Deutsch", "allemand", "독일어".
_NAMES_IN = "zh ko ja ar hi tr ru pl sv nl pt it es fr de en"


class Language(NamedTuple):
    code: str  # such as "de"
    variety: frozenset[str] = frozenset()  # its script and its region, such as {"at"}

    def fits(self, other: "Language") -> bool:
        """German fits Austrian German, but Swiss German does not."""
        within = self.variety <= other.variety or self.variety >= other.variety
        return self.code == other.code and within


def from_code(text: str) -> Language | None:
    """Of "de", "DE_at", "deu" or "zh-Hant-TW". The code need not be a registered one."""
    if not (match := _CODE.fullmatch(fold(text))):
        return None
    alias = babel.core.get_global("language_aliases").get(match[1], "")
    code = alias if len(alias) == 2 else match[1]
    return Language(code, frozenset(re.findall("[a-z0-9]+", match[2])))


def from_name(text: str) -> Language | None:
    """Of a language's name, or of a code that has a two-letter form."""
    language, names = from_code(text), _names()
    if language and language.code in names.values():
        return language
    return Language(names[fold(text)]) if fold(text) in names else None


def parse_pair(languages: str | Sequence[str]) -> tuple[str, str]:
    """The two codes of "en,de"."""
    codes = languages.split(",") if isinstance(languages, str) else languages
    codes = [code.strip() for code in codes]
    if len(codes) != 2 or None in map(from_code, codes) or len(set(map(from_code, codes))) < 2:
        raise InputError(
            f"--languages takes two different codes, such as en,de or en-US,pt-BR, not "
            f"{','.join(codes)!r}."
        )
    return codes[0], codes[1]


def places_of(code: str, among: Sequence[Language | None], where: str) -> list[int]:
    """The places that hold this very language, or else the one variety that fits it."""
    wanted = from_code(code)
    fitting = {other for other in among if wanted and other and wanted.fits(other)}
    if wanted not in fitting and len(fitting) > 1:
        names = sorted("-".join([other.code, *sorted(other.variety)]) for other in fitting)
        raise InputError(f"{where} has {' and '.join(names)}. Name one of them with --languages.")
    chosen = {wanted} if wanted in fitting else fitting
    return [place for place, other in enumerate(among) if other in chosen]


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@functools.cache
def _names() -> dict[str, str]:
    return {
        fold(name): code
        for locale in _NAMES_IN.split()
        for code, name in babel.Locale(locale).languages.items()
        if len(code) == 2
    }
