"""Pairs from the columns of a TSV or CSV file."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.lines import StrPath, read_lines
from keras_transformer.errors import InputError
from keras_transformer.progress import notice

_SAMPLE_LINES = 200  # the separator and the table's width are judged from these
_HEADER_ROWS = 10  # the header is among the first few rows that are not empty

# With no names to look for, a header is known by having only such words in both columns.
_HEADER_WORDS = frozenset(
    """source target src tgt trg input output original translation translated reference text
    sentence sentences phrase phrases word words lang language
    arabic chinese czech danish dutch english finnish french german greek hebrew
    hindi hungarian indonesian italian japanese korean norwegian persian polish portuguese romanian
    russian spanish swedish thai turkish ukrainian vietnamese deutsch englisch français anglais
    español inglés 한국어 영어 中文 日本語
    ar cs da de el en es fa fi fr he hi hu id it ja ko nl no pl pt
    ro ru sv th tr uk vi zh ara deu eng fra ger ita jpn kor por rus spa zho""".split()  # noqa: SIM905
)


class _Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the empty ones at the end


def read_table(
    path: StrPath, *, columns: Sequence[str | int] | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[str, str]]:
    """Pairs from two columns of a file, plain or gzipped.

    A `.csv` file has commas, semicolons or tabs between its cells, and may quote them. Any other
    file is TSV, in which quotes mean nothing. `columns` are header names in any letter case, or
    numbers from 1; by default, the first two.
    """
    wanted = [str(column).strip() for column in columns or (1, 2)]
    if len(wanted) != 2 or not all(wanted) or _fold(wanted[0]) == _fold(wanted[1]) or "0" in wanted:
        raise InputError(
            f"--columns takes two different names or numbers from 1, not {','.join(wanted)!r}."
        )
    rows = _rows(path, read_lines(path, encoding))
    sample = list(itertools.islice(rows, _SAMPLE_LINES))
    if not sample:
        return
    header, places = _find_columns(path, sample, wanted)
    width = len(header.cells) if header else _usual_width(sample)[0]
    if header:
        above = sum(row.line < header.line for row in sample)
        skipped = f", and the {above} above it as a title" * bool(above)
        notice(f"{path}: took line {header.line} as the header{skipped}.")

    for line, cells in itertools.chain(sample, rows):
        if header and (line <= header.line or cells == header.cells):
            continue
        if len(cells) > max(width, max(places) + 1):
            raise InputError(
                f"{path}, line {line:,}, has {len(cells)} cells, but there are {width} columns. "
                "If a sentence holds the separator, quote it (CSV) or remove it (TSV). If the "
                "column is real, name it in a header row."
            )
        source, target = (cells[place] if place < len(cells) else "" for place in places)
        yield source, target


def _rows(path: StrPath, lines: Iterator[str]) -> Iterator[_Row]:
    if ".csv" not in [suffix.lower() for suffix in Path(path).suffixes[-2:]]:
        return _tidy(_tsv_rows(path, lines))
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    if sample and (declared := re.fullmatch("sep=(.)", sample[0])):  # Excel's own hint
        separator, sample[0] = declared[1], ""
    else:
        separator = _separator(path, sample)
    return _tidy(_csv_rows(path, itertools.chain(sample, lines), separator, strict=True))


def _tsv_rows(path: StrPath, lines: Iterable[str]) -> Iterator[_Row]:
    warned = False
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if not warned and '"' in line and _looks_quoted(cells, number):
            warned = True
            notice(
                f"{path}, line {number:,}, has the quotes of a spreadsheet, but in TSV quotes "
                "are text. To have them taken off, give the file a name that ends in .csv."
            )
        yield _Row(number, cells)


def _looks_quoted(cells: list[str], line: int) -> bool:
    """A cell in quotes has doubled ones inside it, or the first line quotes every cell."""
    quoted = [cell[1:-1] for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == '"']
    return any('""' in cell for cell in quoted) or (line == 1 and len(quoted) == len(cells))


def _csv_rows(path: StrPath, lines: Iterable[str], separator: str, strict: bool) -> Iterator[_Row]:
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield _Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start:,}, is not valid CSV ({error}). A cell that starts with a quote "
            "must end with one, and have any inside it doubled."
        ) from None


def _tidy(rows: Iterable[_Row]) -> Iterator[_Row]:
    for line, raw in rows:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield _Row(line, cells)


def _separator(path: StrPath, lines: list[str]) -> str:
    """The separator that splits the largest share of the rows into the same number of cells."""
    votes = {
        separator: _usual_width(list(_tidy(_csv_rows(path, lines, separator, strict=False))))[1]
        for separator in ",;\t"
    }
    best, runner_up = sorted(votes, key=votes.__getitem__, reverse=True)[:2]
    if votes[best] == votes[runner_up] > 0:
        raise InputError(
            f"{path} splits into columns at {best!r} as well as at {runner_up!r}. Add a header "
            f"row, or a first line that names the separator: sep={best}"
        )
    return best


def _usual_width(rows: list[_Row]) -> tuple[int, float]:
    """The commonest number of cells, other than one, and the share of the rows that have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width, count / max(1, len(rows))


def _find_columns(
    path: StrPath, rows: list[_Row], wanted: list[str]
) -> tuple[_Row | None, list[int]]:
    """The header row, if there is one, and where the two columns are."""
    width, top = max(len(row.cells) for row in rows), rows[:_HEADER_ROWS]
    if width < 2:
        raise InputError(
            f"{path} has only one column. Cells are separated by tabs or, in a file whose name "
            "ends in .csv, by commas or semicolons."
        )
    if all(column.isdecimal() for column in wanted):
        places = [int(column) - 1 for column in wanted]
        if max(places) >= width:
            raise InputError(
                f"{path} has {width} columns, so there is no column {max(places) + 1}."
            )
        return _guess_header(path, top, places), places

    for row in top:
        names = [_fold(cell) for cell in row.cells]
        if all(column.isdecimal() or _fold(column) in names for column in wanted):
            if twice := [column for column in wanted if names.count(_fold(column)) > 1]:
                raise InputError(
                    f"{path} has two columns named {twice[0]!r}. Give numbers instead."
                )
            return row, [int(c) - 1 if c.isdecimal() else names.index(_fold(c)) for c in wanted]
    first = next(row for row in rows if len(row.cells) > 1)
    raise InputError(
        f"{path} has no header with the columns {wanted[0]!r} and {wanted[1]!r}. Line {first.line} "
        f"holds: {', '.join(f'{cell[:40]!r}' for cell in first.cells[:10])}."
    )


def _guess_header(path: StrPath, rows: list[_Row], places: list[int]) -> _Row | None:
    for index, row in enumerate(rows):
        if not _reads_like_a_header(row, places):
            continue
        if sum(len(above.cells) > 1 for above in rows[:index]) > 1:  # more than a title could be
            raise InputError(
                f"{path}, line {row.line}, reads like a header, but the lines above it read "
                "like pairs. If it is one, give its names with --columns. If not, add a header row."
            )
        return row
    return None


def _reads_like_a_header(row: _Row, places: list[int]) -> bool:
    def is_label(cell: str) -> bool:
        words = re.findall(r"[^\W\d_]+", cell)
        return 0 < len(words) <= 3 and _HEADER_WORDS.issuperset(words) and cell[-1] not in ".!?"

    cells = {_fold(row.cells[place]) for place in places if place < len(row.cells)}
    return len(cells) == 2 and all(map(is_label, cells))


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
