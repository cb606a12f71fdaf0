"""The rows of a TSV or CSV file."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import clevercsv

from keras_transformer.errors import InputError

_SEPARATORS = [",", ";", "\t"]
_DIALECT_LINES, _QUOTING_LINES = 200, 100_000  # each is judged from so many

# A cell as a spreadsheet writes it: in quotes, with any inside it doubled; or with none at all.
_TSV_CELL = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^"\t\n]*+))[\t\n]')


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the empty ones at the end

    def at(self, places: Iterable[int]) -> list[str]:
        return [self.cells[place] if place < len(self.cells) else "" for place in places]


def tsv_rows(name: str, lines: Iterator[str]) -> Iterator[Row]:
    """Quotes are text, unless the file is quoted throughout as a spreadsheet's is."""
    sample = list(itertools.islice(lines, _QUOTING_LINES))
    quoted, lines = _is_from_a_spreadsheet(sample), itertools.chain(sample, lines)
    if quoted:
        return _quoted_rows(name, lines, "\t")
    return (_row(number, line.split("\t")) for number, line in enumerate(lines, 1))


def csv_rows(name: str, lines: Iterator[str]) -> Iterator[Row]:
    sample = list(itertools.islice(lines, _DIALECT_LINES))
    if sample and (declared := re.fullmatch("sep=(.)", sample[0])):  # Excel's own hint
        separator, sample[0] = declared[1], ""
    else:
        separator = _separator(name, sample)
    return _quoted_rows(name, itertools.chain(sample, lines), separator)


def _is_from_a_spreadsheet(lines: list[str]) -> bool:
    if not any('"' in line for line in lines):
        return False
    text, place = "\n".join(lines) + "\n", 0
    quoted: list[str] = []
    bare: list[str] = []
    while cell := _TSV_CELL.match(text, place):
        (bare if cell[1] is None else quoted).append(cell[1] or cell[2] or "")
        place = cell.end()
    cut_in_a_cell = len(lines) == _QUOTING_LINES and re.fullmatch('"([^"]|"")*+', text[place:])
    if place < len(text) and not cut_in_a_cell:
        return False
    if any("\n" in cell and "\t" in cell for cell in quoted):  # a quotation over several pairs
        return False
    # So far, these may be sentences in quotes. A program has a reason for each that it adds.
    had_to = any('"' in cell or "\n" in cell or "\t" in cell for cell in quoted)
    all_text = not any(character.isalpha() for cell in bare for character in cell)
    for_commas = all("," in cell for cell in quoted) and not any("," in cell for cell in bare)
    return had_to or all_text or (for_commas and len(quoted) > 2)


def _separator(name: str, lines: list[str]) -> str:
    filled = [line[:1000].replace("\0", "") for line in lines if line.strip()]
    common = [s for s in _SEPARATORS if 2 * sum(s in line for line in filled) >= len(filled) > 0]
    dialect = common and clevercsv.Detector().detect("\n".join(filled), delimiters=common)
    found = {separator for separator in common if dialect and dialect.delimiter == separator}
    even = {separator for separator in _SEPARATORS if _splits_evenly(lines, separator)}
    if len(even) > 1:
        raise InputError(
            f"{name} splits into columns at {' as well as at '.join(map(repr, sorted(even)))}. Add "
            f"a header row, or a first line that names the separator, such as sep={max(even)}"
        )
    return min(even or found or common or {","})


def _splits_evenly(lines: list[str], separator: str) -> bool:
    try:
        widths = {len(cells) for cells in csv.reader(lines, delimiter=separator) if cells}
    except csv.Error:
        return False
    return len(widths) == 1 and widths != {1}


def _quoted_rows(name: str, lines: Iterable[str], separator: str) -> Iterator[Row]:
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield _row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start:,}, is not valid CSV ({error}). A cell that starts with a quote "
            "must end with one, and have any inside it doubled."
        ) from None


def _row(line: int, raw: list[str]) -> Row:
    cells = [cell.strip() for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells)
