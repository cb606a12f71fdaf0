"""Pairs from the columns of a TSV or CSV file."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_transformer.data import headers
from keras_transformer.data.languages import Language, fold, parse_pair
from keras_transformer.data.lines import StrPath, read_lines
from keras_transformer.data.rows import Row, csv_rows, tsv_rows
from keras_transformer.errors import InputError
from keras_transformer.progress import notice

_SAMPLE_ROWS = 200  # the table's width is judged from these
_HEADER_ROWS = 10  # the header is among the first few rows that are not empty
_ID = re.compile(r"\S*\d\S*")

Columns = Sequence[str | int]


def read_table(
    path: StrPath,
    *,
    columns: Columns | None = None,
    languages: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Iterator[tuple[str, str]]:
    """Pairs from two columns of a file, plain or compressed.

    A `.csv` file has commas, semicolons or tabs between its cells. Any other file is TSV.

    Args:
        columns: Header names in any letter case, or numbers from 1. By default, those that the
            header calls source and target, or else the first two.
        languages: Two codes, which choose among columns that are named after languages.
        header: Whether the first row of several cells is a header. By default, it is one if it
            names two different languages, or a source and a target.
    """
    name, wanted = str(path), parse_columns(columns) if columns else None
    is_csv = ".csv" in [suffix.lower() for suffix in Path(path).suffixes[-2:]]
    every_row = (csv_rows if is_csv else tsv_rows)(name, read_lines(path, encoding))
    rows = (row for row in every_row if row.cells)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    table = _Table(name, sample, parse_pair(languages) if languages else None)
    top = table.header(wanted, header)
    places = table.places(top, wanted)
    if top:
        above = sum(row.line < top.line for row in sample)
        skipped = f", and the {above} above it as a title" * bool(above)
        notice(f"{path}: took line {top.line} as the header{skipped}.")

    width = len(top.cells) if top else table.usual_width
    for line, cells in itertools.chain(sample, rows):
        if top and (line <= top.line or cells == top.cells):
            continue
        if len(cells) > max(width, max(places) + 1):
            raise InputError(
                f"{path}, line {line:,}, has {len(cells)} cells, but there are {width} columns. "
                "If a sentence holds the separator, quote it (CSV) or remove it (TSV). If the "
                "column is real, name it in a header row."
            )
        source, target = (cells[place] if place < len(cells) else "" for place in places)
        yield source, target


def parse_columns(columns: Columns) -> list[str | int]:
    """Names, and places from 0."""
    texts = [str(column).strip() for column in columns]
    wanted = [int(text) - 1 if text.isdecimal() else text for text in texts]
    if len(wanted) != 2 or fold(str(wanted[0])) == fold(str(wanted[1])) or {"", -1} & set(wanted):
        raise InputError(
            f"--columns takes two different names or numbers from 1, not {','.join(texts)!r}."
        )
    return wanted


class _Table:
    """The first rows of a file, which tell where its header and its two sides are."""

    def __init__(self, name: str, rows: list[Row], languages: tuple[str, str] | None) -> None:
        self.name, self.languages = name, languages
        self.rows = [row for row in rows if len(row.cells) > 1]  # a title has one cell
        if not self.rows:
            raise InputError(
                f"{name} has only one column. Cells are separated by tabs or, in a file whose name "
                "ends in .csv, by commas or semicolons."
            )
        self.usual_width = Counter(len(row.cells) for row in self.rows).most_common(1)[0][0]

    def header(self, wanted: list[str | int] | None, has_header: bool | None) -> Row | None:
        names = [column for column in wanted or () if isinstance(column, str)]
        if names and has_header is False:
            raise InputError("With --no-header, --columns takes numbers.")
        if names:
            return self._row_with(names)
        if has_header is not None:
            return self.rows[0] if has_header else None
        for index, row in enumerate(self.rows[:_HEADER_ROWS]):
            if self._names_the_languages(row) or self._is_surely_a_header(row, index):
                if index and (index > 2 or row.line == self.rows[index - 1].line + 1):
                    raise InputError(
                        f"{self.name}, line {row.line}, reads like a header, but the lines above "
                        "it read like pairs. If it is one, give its names with --columns. If not, "
                        "pass --no-header."
                    )
                return row  # any row above is a title, which an empty one sets off
        return None

    def places(self, header: Row | None, wanted: list[str | int] | None) -> list[int]:
        names = [fold(cell) for cell in header.cells] if header else []
        if wanted is None:
            return self._default_places(header)
        if twice := [c for c in wanted if isinstance(c, str) and names.count(fold(c)) > 1]:
            raise InputError(f"{self.name} has two columns named {twice[0]!r}. Give numbers.")
        places = [names.index(fold(c)) if isinstance(c, str) else c for c in wanted]
        if places[0] == places[1]:
            raise InputError(f"--columns names column {places[0] + 1} of {self.name} twice.")
        if max(places) >= (width := max(len(row.cells) for row in self.rows)):
            raise InputError(
                f"{self.name} has {width} columns, so there is no column {max(places) + 1}."
            )
        return places

    def _row_with(self, names: list[str]) -> Row:
        for row in self.rows[:_HEADER_ROWS]:
            if set(map(fold, names)) <= set(map(fold, row.cells)):
                return row
        raise InputError(
            f"{self.name} has no header with the columns {' and '.join(map(repr, names))}. "
            f"{self._shown(self.rows[0])}"
        )

    def _names_the_languages(self, row: Row) -> bool:
        if row is not self.rows[0] or self.languages is None:
            return False
        return headers.by_language(row.cells, self.languages, self.name) is not None

    def _is_surely_a_header(self, row: Row, index: int) -> bool:
        if not headers.names_two_sides(row.cells):
            return False
        if headers.may_be_words(row.cells) and not (index or self.languages):
            raise InputError(
                f"{self.name} may start with a header or with a pair. {self._shown(row)} Pass "
                "--header or --no-header."
            )
        return not headers.may_be_words(row.cells)

    def _default_places(self, header: Row | None) -> list[int]:
        names = header.cells if header else []
        if self.languages and (places := headers.by_language(names, self.languages, self.name)):
            return places
        if places := headers.by_role(names):
            return places
        labels = [headers.label(name) for name in names]
        if header and self.languages and sum(isinstance(x, Language) for x in labels) > 1:
            raise InputError(
                f"{self.name} does not have one column for each of {','.join(self.languages)}. "
                f"{self._shown(header)} Choose two with --languages or --columns."
            )
        if self.usual_width > 2 and self._starts_with_others(names):
            raise InputError(
                f"The first two columns of {self.name} are not both text to translate. "
                f"{self._shown(header or self.rows[0])} Choose two with --columns."
            )
        return [0, 1]

    def _starts_with_others(self, names: list[str]) -> bool:
        """Whether one of the first two columns holds ids, or the header names others as sides."""
        below = self.rows[1:] or self.rows
        has_ids = any(all(_ID.fullmatch(row.cells[place]) for row in below) for place in (0, 1))
        first = [name for name in names[:2] if fold(name) != "id"]  # Indonesian's code, too
        return has_ids or (headers.names_two_sides(names) and not headers.names_two_sides(first))

    def _shown(self, row: Row) -> str:
        return f"Line {row.line} holds: {headers.listed(row.cells)}."
