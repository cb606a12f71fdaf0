"""Pairs from JSON Lines: flat objects, or Hugging Face's `translation` objects."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import pydantic_core

from keras_transformer.data import headers, sides
from keras_transformer.data.languages import Codes, fold
from keras_transformer.data.lines import StrPath, read_lines
from keras_transformer.data.pairs import Reader
from keras_transformer.data.tables import SAMPLE_ROWS, Columns, parse_columns
from keras_transformer.errors import InputError

Record = dict[str, Any]
_folded = functools.lru_cache(maxsize=256)(fold)


def read_json_lines(
    path: StrPath, columns: Columns | None, languages: Codes | None, encoding: str
) -> Reader:
    """The file is a table, with a column for each key that any record has.

    An object's keys have no order, so their names must tell which is the source. A record that
    lacks one gives a pair with an empty side, which is counted.
    """
    wanted = [str(key) for key in parse_columns(columns)] if columns else None
    lines = enumerate(read_lines(path, encoding), 1)
    records = ((n, _record(line, f"{path}, line {n:,},")) for n, line in lines if line.strip())
    keys: dict[str, str] = {}  # by their folded forms
    chosen: list[str] | None = None

    def rows() -> Iterator[list[str]]:
        nonlocal chosen
        while window := dict(itertools.islice(records, SAMPLE_ROWS)):
            known, may_come_later = len(keys), not chosen and (wanted or languages)
            keys.update({_folded(key): key for record in window.values() for key in record})
            if len(keys) > known:
                chosen = _choose(path, keys, list(window.values()), wanted, languages)
                if not (chosen or may_come_later):
                    raise _which_keys(path, keys)
            for number, record in window.items():
                yield [_text(record, key, path, number) for key in chosen] if chosen else ["", ""]

    named = yield from sides.as_pairs(rows(), languages, str(path))
    if keys and not chosen:
        raise _which_keys(path, keys)
    return named or (headers.languages_of(*chosen[:2]) if chosen else None)


def _choose(
    path: StrPath,
    keys: dict[str, str],
    records: list[Record],
    wanted: list[str] | None,
    languages: Codes | None,
) -> list[str] | None:
    if wanted:
        return wanted if all(fold(key) in keys for key in wanted) else None
    rows = [{_folded(key): value for key, value in record.items()} for record in records]
    columns = [
        sides.Column(key, [str(row[folded]) for row in rows if row.get(folded) not in (None, "")])
        for folded, key in keys.items()
    ]
    places = sides.choose(columns, languages, str(path), ordered=False)
    return [columns[place].name for place in places] if places else None


def _which_keys(path: StrPath, keys: dict[str, str]) -> InputError:
    return InputError(
        f"{path} has the keys {headers.listed(list(keys.values()))}. Name the source's and the "
        "target's with --languages or --columns."
    )


def _record(line: str, where: str) -> Record:
    try:
        record = pydantic_core.from_json(line)
    except ValueError as error:
        raise InputError(f"{where} is not one JSON object ({error}), as in JSON Lines.") from None
    if not isinstance(record, dict):
        raise InputError(f"{where} holds a {type(record).__name__}, not one JSON object.")
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def _text(record: Record, key: str, path: StrPath, number: int) -> str:
    values = [value for name, value in record.items() if _folded(name) == _folded(key)] or [None]
    if len(values) > 1 or not isinstance(values[0], str | None):
        found = " and ".join(f"{value!r:.50}" for value in values)
        raise InputError(f"{path}, line {number:,}, has {found} for {key!r}, not one string.")
    return values[0] or ""
