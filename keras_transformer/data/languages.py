"""Telling which language a code, a column's name or a file's suffix stands for."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import babel

from keras_transformer.errors import InputError

# A BCP 47 tag: a language, its subtags, and last any extensions or private use, as in "-x-acme".
_TAG = re.compile(
    r"([a-z]{2,3}|[ix]-[a-z0-9]{1,8})((?:-[a-z0-9]{2,8})*)((?:-[a-z0-9](?:-[a-z0-9]{1,8})+)?)"
)
# A column may be named in any of these: "German", "Deutsch", "allemand", "독일어".
_NAMES_IN = "zh ko ja ar hi tr ru pl sv nl pt it es fr de en"
# Each is some language's code too.
_OTHER_SUFFIXES = {"bin", "in", "new", "ori", "sh", "src", "tok"}

Codes = tuple[str, str]  # the source's and the target's


class UnclearSides(InputError):
    """A file does not say where its two sides are. The advice names flags that only `train` has."""

    def __init__(self, finding: str, advice: str = "") -> None:
        super().__init__(f"{finding} {advice}".strip())
        self.finding = finding


class Language(NamedTuple):
    code: str  # such as "de"
    variety: tuple[str, ...] = ()  # its other subtags, such as ("at", "1996")

    def __str__(self) -> str:
        return "-".join([self.code, *self.variety])

    def fits(self, other: "Language") -> bool:
        """German fits Austrian German, but Swiss German does not."""
        own, others = set(self.variety), set(other.variety)
        return self.code == other.code and (own <= others or own >= others)


def from_code(text: str) -> Language | None:
    """Of "de", "DE_at", "deu" or "ca-ES-valencia". The code need not be a registered one."""
    if not (match := _TAG.fullmatch(fold(text).replace("_", "-"))):
        return None
    alias = babel.core.get_global("language_aliases").get(match[1], "")
    variety = filter(None, [*match[2].split("-"), match[3][1:]])
    return Language(alias if len(alias) == 2 else match[1], tuple(variety))


def from_name(text: str) -> Language | None:
    """Of a language's name, or of a registered code that has a two-letter form."""
    language = _registered(text)
    if language and len(language.code) == 2:
        return language
    return Language(_names()[fold(text)]) if fold(text) in _names() else None


def from_suffixes(source: str, target: str) -> Codes | None:
    """Of two files' names, such as "train.en.gz" and "train.de.gz"."""
    names = [re.sub(r"(\.(txt|gz|bz2|xz|zst))+$", "", name.lower()) for name in (source, target)]
    for suffixes in zip(*(reversed(name.split(".")) for name in names), strict=False):
        languages = [None if s in _OTHER_SUFFIXES else _registered(s) for s in suffixes]
        if any(languages) or suffixes[0] != suffixes[1]:  # and not the "tok" of "train.en.tok"
            return codes_of(*languages)
    return None


def codes_of(source: Language | None, target: Language | None) -> Codes | None:
    """As the setting `languages` holds them, if there are two different languages."""
    return (str(source), str(target)) if source and target and source != target else None


def parse_pair(languages: str | Sequence[str]) -> Codes:
    """The two codes of "en,de", in lower case and with hyphens."""
    codes = languages.split(",") if isinstance(languages, str) else languages
    if len(codes) != 2 or not codes_of(*map(from_code, codes)):
        raise InputError(
            f"--languages takes two different codes, such as en,de or en-US,pt-BR, not "
            f"{','.join(codes)!r}."
        )
    source, target = (fold(code).replace("_", "-") for code in codes)
    return source, target


def places_of(code: str, among: Sequence[Language | None], where: str) -> list[int]:
    """The places that hold this very language, or else the one variety that fits it."""
    wanted = from_code(code)
    fitting = {other for other in among if wanted and other and wanted.fits(other)}
    if wanted not in fitting and len(fitting) > 1:
        names = " and ".join(sorted(map(str, fitting)))
        raise UnclearSides(f"{where} has {names}.", "Name one of them with --languages.")
    chosen = {wanted} if wanted in fitting else fitting
    return [place for place, other in enumerate(among) if other in chosen]


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _registered(text: str) -> Language | None:
    """Unlike `from_code`, this takes neither "sql" nor "de_notes" for a language."""
    language, known = from_code(text), _english()
    if not language or language.code not in known.languages:
        return None
    words = [subtag for subtag in language.variety if subtag.isalpha() and len(subtag) > 2]
    is_known = all(w.title() in known.scripts or w.upper() in known.variants for w in words)
    return language if is_known else None


@functools.cache
def _english() -> babel.Locale:
    return babel.Locale("en")


@functools.cache
def _names() -> dict[str, str]:
    return {
        fold(name): code
        for locale in _NAMES_IN.split()
        for code, name in babel.Locale(locale).languages.items()
        if len(code) == 2
    }
