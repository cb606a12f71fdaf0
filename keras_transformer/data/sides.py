"""Which of a table's columns, or of a record's keys, are the source and the target.

The names decide. The cells can only show that a name misleads: its column is then no side.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from keras_transformer.data import headers
from keras_transformer.data.headers import SOURCE, TARGET, TEXT, Meaning
from keras_transformer.data.languages import (
    Codes,
    Language,
    UnclearSides,
    codes_of,
    from_code,
    from_name,
    places_of,
)
from keras_transformer.data.pairs import Reader

_RANKS = {SOURCE: 0, TEXT: 0, None: 1, TARGET: 2}  # the lower of two is the source
_TOKEN, _ID = re.compile(r"[!-~]+"), re.compile(r"(?=.*\d)[!-~]+")


class Column(NamedTuple):
    name: str
    cells: list[str]  # of the first rows, without the empty ones

    def mostly(self, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(cell)) for cell in self.cells) > len(self.cells)


def choose(
    columns: Sequence[Column], languages: Codes | None, where: str, *, ordered: bool
) -> list[int] | None:
    """The places of the source and the target, or None if the names do not give exactly two.

    The places of columns such as "source_lang" and "target_lang" follow, for `as_pair`.

    Args:
        ordered: Whether the first is the source, of two columns that the names do not rank.
    """
    if languages and (places := by_language([c.name for c in columns], languages, where)):
        return places
    meanings = _meanings(columns)
    if not (places := _by_meaning(meanings, ordered)):
        return None
    named = [meanings[place].language for place in places]
    if languages and not _fit(named, languages):
        if not _fit(named[::-1], languages):
            return None
        places.reverse()
    if len(columns) == 2:
        _refuse_row_numbers(columns, where)
        return places
    _refuse_labels(columns, places, where)
    coded = {headers.meaning(c.name).role: p for p, c in enumerate(columns) if c.mostly(from_name)}
    return places + [coded[role] for role in (SOURCE, TARGET) if {SOURCE, TARGET} <= set(coded)]


def as_pair(cells: Sequence[str], languages: Codes | None) -> tuple[str, str]:
    """A row that names its own languages is turned to `languages`, or is empty if it has others."""
    source, target, *codes = cells
    if not (codes and languages) or _fit(named := list(map(_in_cell, codes)), languages):
        return source, target
    return (target, source) if _fit(named[::-1], languages) else ("", "")


def as_pairs(rows: Iterable[Sequence[str]], languages: Codes | None, where: str) -> Reader:
    """`as_pair` of each row. It returns `languages`, or else the two that all the rows name."""
    named: set[Codes | None] = set()
    for cells in rows:
        yield as_pair(cells, languages)
        if not languages and cells[2:] and (codes := codes_of(*map(_in_cell, cells[2:]))):
            if codes[::-1] in named:
                raise UnclearSides(
                    f"{where} has rows of both {','.join(codes[::-1])} and {','.join(codes)}.",
                    "Choose a direction with --languages, or take them as they are with --columns.",
                )
            named.add(codes)
    return languages or (named.pop() if len(named) == 1 else None)


def by_language(names: Sequence[str], languages: Codes, where: str) -> list[int] | None:
    """The places of the two languages, if each has exactly one."""
    among = [headers.meaning(name).language or _rare(name) for name in names]
    source, target = (places_of(code, among, where) for code in languages)
    return source + target if len(source) == len(target) == 1 and source != target else None


def _rare(name: str) -> Language | None:
    """A code such as "yue" counts as a language only where it is asked for."""
    language = from_code(name)
    return language if language and not from_name(language.code) else None


@functools.lru_cache(maxsize=256)
def _in_cell(cell: str) -> Language | None:
    return from_name(cell) or from_code(cell) or (Language(cell) if cell else None)


def _meanings(columns: Sequence[Column]) -> list[Meaning]:
    meanings = [headers.meaning(column.name) for column in columns]
    if len(columns) == 2:
        return meanings
    spoken = [
        column
        for column, meaning in zip(columns, meanings, strict=True)
        if meaning.language and not _is_bookkeeping(column)
    ]
    for place, column in enumerate(columns):
        is_provenance = len(spoken) == 2 and _is_label(column, spoken[0], spoken)  # en, de, source
        if is_provenance or _is_bookkeeping(column):
            meanings[place] = Meaning()
    return meanings


def _is_bookkeeping(column: Column) -> bool:
    if headers.meaning(column.name).role == TEXT and column.mostly(str.isdecimal):  # "words"
        return True
    return headers.may_be_bookkeeping(column.name) and not column.mostly(_is_sentence)


def _by_meaning(meanings: list[Meaning], ordered: bool) -> list[int] | None:
    places = [place for place, meaning in enumerate(meanings) if any(meaning)]
    ranks = [_RANKS[meanings[place].role] for place in places]
    if len(places) == 2 and ranks[0] != ranks[1]:
        return places if ranks[0] < ranks[1] else places[::-1]
    if ordered and len(meanings) == 2:
        return [0, 1]
    return places if ordered and ranks == [_RANKS[None]] * 2 else None


def _fit(named: Sequence[Language | None], languages: Codes) -> bool:
    """Whether each side that names a language names the one that is wanted."""
    sides = zip(named, map(_in_cell, languages), strict=True)
    return all(not own or (wanted and wanted.fits(own)) for own, wanted in sides)


def _refuse_row_numbers(columns: Sequence[Column], where: str) -> None:
    for column in columns:
        if headers.may_be_bookkeeping(column.name) and column.mostly(_ID.fullmatch):
            raise UnclearSides(
                f"{where} has two columns, and {column.name!r} holds keys such as "
                f"{column.cells[0][:40]!r}, and not texts.",
                "If it is a side, name the two with --columns.",
            )


def _refuse_labels(columns: Sequence[Column], places: list[int], where: str) -> None:
    source, target = (columns[place] for place in places)
    spare = [c for p, c in enumerate(columns) if p not in places and not c.mostly(_ID.fullmatch)]
    # Many sources may share a target, such as an intent, but not the other way round.
    for side, other, rivals in ((source, target, [target, *spare]), (target, source, spare)):
        if _is_label(side, other, rivals):
            raise UnclearSides(
                f"{where} has {headers.listed([column.name for column in columns])}, of which "
                f"{side.name!r} holds labels such as {side.cells[0][:40]!r}, and not texts.",
                "Choose the source and the target with --columns.",
            )


def _is_label(side: Column, other: Column, rivals: list[Column]) -> bool:
    """Whether it holds languages, or far fewer values than a rival, or keys among sentences."""
    most_values = max((len(set(rival.cells)) for rival in rivals), default=0)
    repeats = min(len(side.cells), most_values) >= max(len(set(side.cells)) ** 2, 2)
    has_rival_text = any(rival.mostly(_is_sentence) for rival in rivals if rival is not other)
    is_key = side.mostly(_TOKEN.fullmatch) and other.mostly(_is_sentence) and has_rival_text
    is_source = any(rival is other for rival in rivals)
    repeats |= is_source and has_rival_text and 2 * len(set(side.cells)) <= most_values
    return headers.may_be_a_label(side.name) and (side.mostly(from_name) or repeats or is_key)


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 2
