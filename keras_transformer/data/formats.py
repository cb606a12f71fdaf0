"""Pairs from one file, in the format that its name gives."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_transformer.data.json_lines import read_json_lines
from keras_transformer.data.languages import parse_pair
from keras_transformer.data.lines import StrPath
from keras_transformer.data.pairs import PairStream
from keras_transformer.data.tables import Columns, read_table
from keras_transformer.data.tmx import read_tmx
from keras_transformer.errors import InputError

_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$")
NOT_READ = re.compile(r"\.(xls.?|ods|numbers|docx?|pdf|mo|pot?|\w*xliff|xlf|xml|parquet|zip|tar)")


def read_pairs(
    path: StrPath,
    *,
    columns: Columns | None = None,
    languages: Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> PairStream:
    """The pairs of a `.tmx`, `.jsonl` or `.csv` file, or else of TSV. Any may be compressed.

    Args:
        columns: The source's and the target's columns or keys; see `read_table`.
        languages: Two codes, such as `("en", "de")`, in any letter case, with or without a region.
        header: Whether a table has one; see `read_table`.
        encoding: Of any but TMX, which names its own.
    """
    codes = parse_pair(languages) if languages else None
    suffix = format_of(path)
    if NOT_READ.fullmatch(suffix):
        raise InputError(
            f"{path} is a {suffix} file. Pairs are read from TSV, CSV, TMX and JSON Lines "
            "(.jsonl), each plain or as .gz, .bz2, .xz or .zst. Save it as one of those."
        )
    if suffix == ".tmx":
        return PairStream(read_tmx(path, codes))
    if suffix in (".jsonl", ".ndjson", ".json"):
        return PairStream(read_json_lines(path, columns, codes, encoding))
    return read_table(path, columns=columns, languages=codes, header=header, encoding=encoding)


def format_of(path: StrPath) -> str:
    """The ".csv" of "Pairs.CSV.gz"."""
    return Path(_COMPRESSED.sub("", Path(path).name.lower())).suffix
