"""A tokenised corpus on disk, as rows of ids that can be read in any order."""

import itertools
import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_transformer.data.packing import pack
from keras_transformer.errors import InputError
from keras_transformer.text.tokenizer import Tokenizer

Pair = tuple[str, str]

_PAIRS_AT_ONCE = 20_000  # tokenised and packed together; this bounds the memory

_BUCKETS = (12, 16, 20, 26, 36)  # row lengths for single pairs, before the powers of two
LONGEST_ROW = 4096


class Shard:
    """Rows of one length, each `(2, length)`: source ids and target ids, then padding."""

    def __init__(self, row_length: int, folder: Path | None) -> None:
        self.row_length, self.rows = row_length, 0
        # The file has no name, so it goes with the process, however that ends.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, rows: np.ndarray) -> None:
        self._file.write(rows.astype(np.int32).tobytes())
        self._file.flush()
        self.rows += len(rows)

    def read(self, row: int) -> np.ndarray:
        size = 2 * self.row_length * 4
        data = os.pread(self._file.fileno(), size, row * size)
        return np.frombuffer(data, np.int32).reshape(2, self.row_length)


class Shards:
    """Tokenises pairs once, into a `Shard` for each row length.

    Attributes:
        shards: Those that have rows, shortest first.
        pairs: How many pairs they hold.
        too_long: How many were left out because a side had more than `max_length` ids.
        target_counts: How often each id stands in the targets.
    """

    def __init__(
        self,
        pairs: Iterable[Pair],
        tokenizers: tuple[Tokenizer, Tokenizer],
        *,
        packed: bool,
        max_length: int,
        folder: Path | None = None,
    ) -> None:
        if not 2 <= max_length <= LONGEST_ROW:
            raise InputError(f"`max_length` must be from 2 to {LONGEST_ROW}, but is {max_length}.")
        self.tokenizers, self.packed = tokenizers, packed
        self.pairs = self.too_long = 0
        self.target_counts = np.zeros(tokenizers[1].vocabulary_size, np.int64)
        shards: dict[int, Shard] = {}
        row_lengths: list[int] = []
        for chunk in _chunks(pairs):
            ids = self._tokenize(chunk)
            lengths = np.array([[len(side) for side in pair] for pair in ids])
            fits = np.flatnonzero(lengths.max(axis=1) <= max_length)
            self.pairs += len(fits)
            self.too_long += len(ids) - len(fits)
            np.add.at(self.target_counts, np.concatenate([target for _, target in ids]), 1)
            row_lengths = row_lengths or _row_lengths(lengths, packed, max_length)
            for length, rows in pack(lengths[fits], row_lengths, share_rows=packed).items():
                if length not in shards:
                    shards[length] = Shard(length, folder)
                shards[length].append(
                    self._fill([[ids[i] for i in fits[row]] for row in rows], length)
                )
        self.shards = [shards[length] for length in sorted(shards)]

    def padding(self, rows: int, length: int) -> np.ndarray:
        """Empty rows, `(rows, 2, length)`."""
        pad_ids = [[tokenizer.pad_id] for tokenizer in self.tokenizers]
        return np.full((rows, 2, length), pad_ids, np.int32)

    def _tokenize(self, pairs: list[Pair]) -> list[tuple[np.ndarray, ...]]:
        sources, targets = zip(*pairs, strict=True)
        source, target = self.tokenizers
        return list(
            zip(
                source.encode_lazily(sources, source=True),
                target.encode_lazily(targets),
                strict=True,
            )
        )

    def _fill(self, rows: list[list[tuple[np.ndarray, ...]]], length: int) -> np.ndarray:
        filled = self.padding(len(rows), length)
        for row, pairs in zip(filled, rows, strict=True):
            for side, sentences in zip(row, zip(*pairs, strict=True), strict=True):
                ids = np.concatenate(sentences)
                side[: len(ids)] = ids
        return filled


def _row_lengths(lengths: np.ndarray, packed: bool, max_length: int) -> list[int]:
    """XLA compiles the step once for each row length in use, so there are few."""
    if packed:  # attention costs more in a longer row, so the first holds all but a rare few
        first = max(24, math.ceil(np.quantile(lengths.max(axis=1), 0.98) / 8) * 8)
        choices = [first * 2**doublings for doublings in range(8)]
    else:
        choices = [*_BUCKETS, *(2**power for power in range(6, 12))]
    return [*(length for length in choices if length < max_length), max_length]


def _chunks(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    remaining = iter(pairs)
    while chunk := list(itertools.islice(remaining, _PAIRS_AT_ONCE)):
        for pair in chunk:
            check_pair(pair)
        yield chunk


def check_pair(pair: Pair) -> None:
    if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
        raise InputError(f"A pair is (source, target), two strings, but got {pair!r:.200}.")
