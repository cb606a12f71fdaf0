"""Finding a glossary's terms in texts, and marking each with its translation for the graph."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from keras_transformer.errors import InputError
from keras_transformer.prose.lexer import (
    LONGEST_TERM,
    NO_TERM,
    TERM_END,
    TERM_SEPARATOR,
    TERM_START,
    UNSPACED,
    Kind,
)
from keras_transformer.prose.sentences import cut_sentences
from keras_transformer.translation.glossary_files import read_terms
from keras_transformer.translation.plans import chunks

_NOT_IN_A_TERM = re.compile(f"[{TERM_START}-{TERM_END}\0\t-\r\x85\u2028\u2029\ud800-\udfff]")
_UNIT = re.compile(f"[{UNSPACED}'’]|[^{UNSPACED}'’]+")  # the parts of a word that a term may be
_OPENING = re.compile(rf"[^\W\d_{UNSPACED}]+|.")


class _Unit(NamedTuple):
    typed: str
    text: str  # the same, but a space where a sentence is wrapped
    searchable: bool  # tags and other line breaks end a term
    joins: bool  # whether it and a neighbour of its kind are one word, as "A" and "380" are


class Glossary:
    """Source terms, and the translation that each must get.

    A term is found as whole words, in any letter case, outside tags, placeholders and addresses.
    One in capitals, such as "IT", is found only in capitals. Where two overlap, the longer wins.
    """

    def __init__(self, terms: Mapping[str, str]) -> None:
        if not isinstance(terms, Mapping):
            raise InputError(
                f"`glossary` is a {type(terms).__name__}, not a dict from terms to translations."
            )
        self._entries: dict[str, dict[str, str]] = {}  # "turkey" may differ from "Turkey"
        self._longest: dict[str, int] = {}  # of the terms that open with a word
        for entry in terms.items():
            source, target = (_checked(entry, side) for side in entry)
            key = _folded(source)
            self._entries.setdefault(key, {})[source] = target
            opening = _opening(key)
            self._longest[opening] = max(self._longest.get(opening, 0), len(key))

    @classmethod
    def read(
        cls,
        *paths: str | os.PathLike[str],
        languages: Sequence[str] | None = None,
        encoding: str = "utf-8",
    ) -> Self:
        """From TSV or CSV files, with a term and its translation in each row.

        Args:
            languages: The codes of the model's source and target, such as `("en", "de")`. They
                choose the columns or the rows of a file that names its languages.
        """
        return cls(read_terms(paths, languages, encoding))

    def __len__(self) -> int:
        return len(self._entries)

    def mark(self, texts: Sequence[str]) -> list[str]:
        return [self._mark(units) for units in _units(texts)]

    def _mark(self, units: list[_Unit]) -> str:
        parts = [unit.typed for unit in units]
        taken = [False] * len(units)
        for _, start, end, entries in sorted(self._matches(units), key=lambda match: -match[0]):
            if not any(taken[start:end]):
                source = "".join(unit.text for unit in units[start:end])
                first = next(iter(entries.values()))
                target = entries.get(source) or entries.get(source.lower(), first)
                marked = TERM_START + source + TERM_SEPARATOR + target + TERM_END
                parts[start:end] = marked, *[""] * (end - start - 1)
                taken[start:end] = [True] * (end - start)
        return "".join(parts)

    def _matches(self, units: list[_Unit]) -> Iterator[tuple[int, int, int, dict[str, str]]]:
        """Each term's length, the units at which it starts and ends, and its entries."""
        folded = [_folded(unit.text) for unit in units]
        inside = [False, *(a.joins and b.joins for a, b in itertools.pairwise(units)), False]
        for start in range(len(units)):
            longest = 0 if inside[start] else self._longest.get(_opening(folded[start]), 0)
            key, end = "", start
            while end < len(units) and units[end].searchable and len(key) < longest:
                key, end = key + folded[end], end + 1
                if key in self._entries and not inside[end]:
                    shouts = "".join(unit.text for unit in units[start:end]).isupper()
                    fitting = {k: v for k, v in self._entries[key].items() if shouts >= k.isupper()}
                    if fitting:
                        yield len(key), start, end, fitting


def escape(text: str) -> str:
    """So that nothing in a user's own text is taken for the mark of a term."""
    return text.replace(TERM_START, NO_TERM)


def unescape(text: str) -> str:
    return text.replace(NO_TERM, TERM_START)


def _units(texts: Sequence[str]) -> Iterator[list[_Unit]]:
    searchable = {Kind.WORD, Kind.NUMBER, Kind.SYMBOL, Kind.SPACE, Kind.PINNED}
    for chunk in chunks(texts):
        tokens = zip(*(values.numpy().tolist() for values in cut_sentences(chunk)[0]), strict=True)
        for _, own in itertools.groupby(tokens, lambda token: token[2]):
            units = []
            for typed, kind, _ in own:
                text = typed.decode()
                for part in _UNIT.findall(text) if kind == Kind.WORD else [text]:
                    joins = kind in (Kind.WORD, Kind.NUMBER) and not re.match(
                        f"[{UNSPACED}'’]", part
                    )
                    read = " " if kind == Kind.SPACE and "\n" in part else part
                    units.append(_Unit(part, read, kind in searchable, joins or part == "_"))
            yield units


def _checked(entry: tuple[object, object], side: object) -> str:
    if not isinstance(side, str) or not side.strip() or _NOT_IN_A_TERM.search(side.strip()):
        raise InputError(
            f"The glossary's entry {entry!r:.80} must be a term and its translation: two strings, "
            "neither blank, each on one line."
        )
    if len(side) > LONGEST_TERM:
        raise InputError(f"The glossary's entry {entry!r:.80} is over {LONGEST_TERM} characters.")
    return " ".join(side.split())


def _folded(text: str) -> str:
    if text.isspace():
        return " "
    return unicodedata.normalize("NFC", text).casefold().replace("’", "'")


def _opening(text: str) -> str:
    return opening[0] if (opening := _OPENING.match(text)) else ""
