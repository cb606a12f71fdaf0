"""Text files, a line at a time. Every reader of users' text starts here."""

import codecs
import io
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xopen

from keras_transformer.data.languages import from_suffixes
from keras_transformer.data.pairs import PairStream, Reader
from keras_transformer.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a bad byte
_ADVICE = "Save it as UTF-8, or name its encoding with --encoding (cp1252 or utf-16, for example)."

StrPath = str | os.PathLike[str]


def read_aligned(source: StrPath, target: StrPath, *, encoding: str = "utf-8") -> PairStream:
    """Pairs from two files, plain or compressed, that translate each other line for line.

    Suffixes such as `.en` and `.de` give the stream's `languages`.
    """
    return PairStream(_aligned(source, target, encoding))


def _aligned(source: StrPath, target: StrPath, encoding: str) -> Reader:
    counts, surplus = [0, 0], False
    for lines in itertools.zip_longest(read_lines(source, encoding), read_lines(target, encoding)):
        counts = [count + (line is not None) for count, line in zip(counts, lines, strict=True)]
        if None in lines:  # blank lines at the end of one file misalign nothing
            surplus |= any(line and line.strip() for line in lines)
        else:
            yield lines
    if surplus:
        raise InputError(
            f"{source} has {counts[0]:,} lines but {target} has {counts[1]:,}. Line N of one must "
            "translate line N of the other."
        )
    return from_suffixes(Path(source).name, Path(target).name)


def read_lines(path: StrPath, encoding: str = "utf-8", advice: str = _ADVICE) -> Iterator[str]:
    """The lines of a plain or compressed file, without their line ends."""
    with opened(path) as file:
        yield from decode_lines(file, str(path), encoding, advice)


@contextmanager
def opened(path: StrPath) -> Iterator[Any]:
    """A binary stream that has no name, so that `unpacked` goes by its content alone."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except InputError:
        raise
    except Exception as error:  # each format's decoder has errors of its own
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}.") from error


def unpacked(file: Any) -> Any:
    """The bytes of a stream that may be compressed with gzip, bzip2, xz or Zstandard."""
    return xopen.xopen(file, "rb", threads=0)


def decode_lines(
    file: Any, name: str, encoding: str = "utf-8", advice: str = _ADVICE
) -> Iterator[str]:
    """The lines of a buffered binary stream.

    Only LF and CRLF end a line. Python's other line breaks occur inside the sentences of real
    corpora, where splitting on them would misalign every later pair.
    """
    file = unpacked(file)
    try:
        text = io.TextIOWrapper(file, codecs.lookup(encoding).name, "surrogateescape", newline="\n")
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding that Python knows.") from None

    for number in itertools.count(1):
        try:
            line = text.readline(MAX_LINE_CHARACTERS + 1)
        except UnicodeError:
            raise _encoding_error(name, number, encoding, advice) from None
        if not line:
            return
        # UTF-16 without its mark is valid UTF-8, in which every other character is a NUL.
        if _UNDECODED.search(line) or (number == 1 and line.count("\0") > max(1, len(line) / 3)):
            raise _encoding_error(name, number, encoding, advice)
        if number == 1 and not line.endswith("\n") and "\r" in line.rstrip():
            raise InputError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name}, line {number:,}, is over the limit of {MAX_LINE_CHARACTERS:,} characters."
            )
        yield line.removeprefix("\ufeff").rstrip("\r\n")  # joined files have a mark at each seam


def _encoding_error(name: str, number: int, encoding: str, advice: str) -> InputError:
    return InputError(f"{name}, line {number:,}, is not {encoding.upper()} text. {advice}")
