"""Pairs from the columns of a TSV or CSV file."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_transformer.data import headers, sides
from keras_transformer.data.languages import Codes, UnclearSides, fold, from_name, parse_pair
from keras_transformer.data.lines import StrPath, read_lines
from keras_transformer.data.pairs import PairStream, Reader
from keras_transformer.data.rows import Row, csv_rows, tsv_rows
from keras_transformer.errors import InputError
from keras_transformer.support.progress import notice

SAMPLE_ROWS = 200  # a table's columns are judged from these
_HEADER_ROWS = 10  # the header is among the first few rows that are not empty
_TATOEBA_CREDIT = re.compile(r"CC[- ]?(BY|0)\b|.*tatoeba\.org", re.IGNORECASE)

Columns = Sequence[str | int]


def read_table(
    path: StrPath,
    *,
    columns: Columns | None = None,
    languages: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> PairStream:
    """Pairs from two columns of a file, plain or compressed.

    A `.csv` file has commas, semicolons or tabs between its cells. Any other file is TSV.

    Args:
        columns: Header names in any letter case, or numbers from 1. They are needed unless the
            header names both sides, or there are only two columns, or Tatoeba's three.
        languages: Two codes, which choose among columns that are named after languages.
        header: Whether the first row of several cells is a header. By default, it is one if it
            names two sides, by their languages or as a source and a target.
    """

    def read() -> Reader:
        wanted = parse_columns(columns) if columns else None
        codes = parse_pair(languages) if languages else None
        table = Table(path, encoding, codes, wanted, header)
        if table.is_empty:
            return codes
        places = table.places()
        rows = (row.cells for row in table.read(places))
        return (yield from sides.as_pairs(rows, codes, table.name)) or table.languages_at(places)

    return PairStream(read())


def parse_columns(columns: Columns) -> list[str | int]:
    """Names, and places from 0."""
    texts = [str(column).strip() for column in columns]
    wanted = [int(text) - 1 if text.isdecimal() else text for text in texts]
    if len(wanted) != 2 or fold(str(wanted[0])) == fold(str(wanted[1])) or {"", -1} & set(wanted):
        raise InputError(
            f"--columns takes two different names or numbers from 1, not {','.join(texts)!r}."
        )
    return wanted


class Table:
    """A file whose first rows tell where its header and its two sides are.

    Attributes:
        header: Its row, if there is one.
        columns: Their names, which are empty without a header, and their first cells.
    """

    def __init__(
        self,
        path: StrPath,
        encoding: str,
        languages: Codes | None,
        wanted: list[str | int] | None = None,
        has_header: bool | None = None,
    ) -> None:
        self.name, self._languages, self._wanted = str(path), languages, wanted
        is_csv = ".csv" in [suffix.lower() for suffix in Path(path).suffixes[-2:]]
        every_row = (csv_rows if is_csv else tsv_rows)(self.name, read_lines(path, encoding))
        self._rest = (row for row in every_row if row.cells)
        self._sample = list(itertools.islice(self._rest, SAMPLE_ROWS))
        self._rows = [row for row in self._sample if len(row.cells) > 1]  # a title has one cell
        self.is_empty = not self._sample
        if self.is_empty:
            return
        if not self._rows:
            raise InputError(
                f"{path} has only one column. Cells are separated by tabs or, in a file whose name "
                "ends in .csv, by commas or semicolons."
            )
        width = Counter(len(row.cells) for row in self._rows).most_common(1)[0][0]
        self.header: Row | None = None
        self.columns = self._columns([""] * width)
        self.header = self._find_header(has_header)
        if self.header:
            self.columns = self._columns(self.header.cells)

    def places(self) -> list[int]:
        """Those of the source and of the target, as `sides.choose` gives them."""
        if self._wanted:
            return self._wanted_places(self._wanted)
        credits = [column.mostly(_TATOEBA_CREDIT.match) for column in self.columns]
        shown = self._shown(self.header or self._rows[0])
        if credits == [False, True] and not self.header:
            raise InputError(f"{self.name} has only one text beside Tatoeba's credit. {shown}")
        if places := sides.choose(self.columns, self._languages, self.name, ordered=True):
            return places
        if self._languages and any(headers.meaning(c.name).language for c in self.columns):
            raise UnclearSides(
                f"{self.name} does not have one column for each of {','.join(self._languages)}. "
                f"{shown}",
                "Choose two with --languages or --columns.",
            )
        if credits == [False, False, True]:
            return [0, 1]
        raise UnclearSides(
            f"{self.name} has {len(self.columns)} columns, and no header that names just two of "
            f"them as the sides. {shown}",
            "Choose two with --columns, by their names or by numbers from 1.",
        )

    def columns_of_languages(self) -> list[int]:
        """The places of those whose cells are languages' codes or names."""
        return [place for place, column in enumerate(self.columns) if column.mostly(from_name)]

    def languages_at(self, places: list[int]) -> Codes | None:
        return headers.languages_of(*self.header.at(places[:2])) if self.header else None

    def read(self, places: list[int]) -> Iterator[Row]:
        """The rows below the header, with the cells at these places alone."""
        if self.header:
            above = sum(row.line < self.header.line for row in self._sample)
            title = f", and the {above} above it as a title" * bool(above)
            source, target, *_ = self.header.at(places)
            notice(
                f"{self.name}: took line {self.header.line} as the header{title}. "
                f"The source is {source!r}, and the target is {target!r}."
            )
        width = max(len(self.columns), max(places) + 1)
        for row in filter(self._is_data, itertools.chain(self._sample, self._rest)):
            if len(row.cells) > width:
                raise InputError(
                    f"{self.name}, line {row.line:,}, has {len(row.cells)} cells, but there are "
                    f"{width} columns. If a sentence holds the separator, quote it (CSV) or remove "
                    "it (TSV). If the column is real, name it in a header row."
                )
            yield Row(row.line, row.at(places))

    def _is_data(self, row: Row) -> bool:
        return not self.header or (row.line > self.header.line and row.cells != self.header.cells)

    def _columns(self, names: list[str]) -> list[sides.Column]:
        rows = [row.at(range(len(names))) for row in self._rows if self._is_data(row)]
        return [sides.Column(n, [row[p] for row in rows if row[p]]) for p, n in enumerate(names)]

    def _find_header(self, has_header: bool | None) -> Row | None:
        names = [column for column in self._wanted or () if isinstance(column, str)]
        if names and has_header is False:
            raise InputError("With --no-header, --columns takes numbers.")
        if names:
            return self._row_with(names)
        if has_header is not None:
            return self._rows[0] if has_header else None
        # A column that has a language in every row, as in "bike,Rad,EN,DE", makes no header.
        coded = self.columns_of_languages() if len(self.columns) > 2 else []
        for index, row in enumerate(self._rows[:_HEADER_ROWS]):
            cells = [c for p, c in enumerate(row.cells) if not (p in coded and from_name(c))]
            if not self._is_header(cells, index):
                continue
            if index and (index > 2 or row.line == self._rows[index - 1].line + 1):
                raise UnclearSides(
                    f"{self.name}, line {row.line}, reads like a header, but the lines above it "
                    "read like pairs. A title needs an empty line below it.",
                    "If it is a header, give its names with --columns. If not, pass --no-header.",
                )
            return row
        return None

    def _is_header(self, cells: list[str], index: int) -> bool:
        if self._languages and not index and sides.by_language(cells, self._languages, self.name):
            return True
        if not headers.names_two_sides(cells):
            return False
        if headers.may_be_words(cells) and not (index or self._languages):
            raise UnclearSides(
                f"{self.name} may start with a header or with a pair. {self._shown(self._rows[0])}",
                "Pass --header or --no-header.",
            )
        return not headers.may_be_words(cells)

    def _row_with(self, names: list[str]) -> Row:
        for row in self._rows[:_HEADER_ROWS]:
            if set(map(fold, names)) <= set(map(fold, row.cells)):
                return row
        raise InputError(
            f"{self.name} has no header with the columns {' and '.join(map(repr, names))}. "
            f"{self._shown(self._rows[0])}"
        )

    def _wanted_places(self, wanted: list[str | int]) -> list[int]:
        names = [fold(column.name) for column in self.columns]
        if twice := [c for c in wanted if isinstance(c, str) and names.count(fold(c)) > 1]:
            raise InputError(f"{self.name} has two columns named {twice[0]!r}. Give numbers.")
        places = [names.index(fold(c)) if isinstance(c, str) else c for c in wanted]
        if places[0] == places[1]:
            raise InputError(f"--columns names column {places[0] + 1} of {self.name} twice.")
        if max(places) >= (width := max(len(row.cells) for row in self._rows)):
            raise InputError(
                f"{self.name} has {width} columns, so there is no column {max(places) + 1}."
            )
        return places

    def _shown(self, row: Row) -> str:
        return f"Line {row.line} holds: {headers.listed(row.cells)}."
