"""Pairs from JSON Lines: flat objects, or Hugging Face's `translation` objects."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import pydantic_core

from keras_transformer.data import headers
from keras_transformer.data.languages import fold
from keras_transformer.data.lines import StrPath, read_lines
from keras_transformer.data.tables import Columns, parse_columns
from keras_transformer.errors import InputError


def read_json_lines(
    path: StrPath, columns: Columns | None, languages: Sequence[str] | None, encoding: str
) -> Iterator[tuple[str, str]]:
    """An object's keys have no order, so their names must tell which is the source."""
    wanted = [fold(str(key)) for key in parse_columns(columns)] if columns else None

    @functools.lru_cache(maxsize=256)
    def sides(keys: tuple[str, ...]) -> list[int] | None:
        if wanted:
            folded = list(map(fold, keys))
            found = [folded.index(key) for key in wanted if folded.count(key) == 1]
            return found if len(found) == 2 else None
        found_languages = headers.by_language(keys, languages, str(path)) if languages else None
        return found_languages or headers.by_role(keys)

    refusal, any_pair = None, False
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number:,},"
        record = _record(line, where)
        if places := sides(tuple(record)):
            keys, any_pair = list(record), True
            source, target = (_text(record, keys[place], where) for place in places)
            yield source, target
            continue
        refusal = refusal or InputError(
            f"{where} has the keys {headers.listed(list(record))}. Name the source's and the "
            "target's with --languages or --columns."
        )
        if not (any_pair or wanted or languages):
            raise refusal
        yield "", ""  # a side is missing, which is counted
    if refusal and not any_pair:
        raise refusal


def _record(line: str, where: str) -> dict[str, Any]:
    try:
        record = pydantic_core.from_json(line)
    except ValueError as error:
        raise InputError(f"{where} is not one JSON object ({error}), as in JSON Lines.") from None
    if not isinstance(record, dict):
        raise InputError(f"{where} holds a {type(record).__name__}, not one JSON object.")
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def _text(record: dict[str, Any], key: str, where: str) -> str:
    if not isinstance(record[key], str | None):
        raise InputError(f"{where} has {record[key]!r:.50} for {key!r}, which is not a string.")
    return record[key] or ""
