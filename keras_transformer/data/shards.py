"""A tokenised corpus on disk, as rows of ids that can be read in any order."""

import itertools
import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.data.packing import pack
from keras_transformer.errors import InputError
from keras_transformer.tokenizers.inputs import refuse_table
from keras_transformer.tokenizers.tokenizer import NOT_FOR_TRANSLATING, Tokenizer

Pair = tuple[str, str]
Batch = tuple[Any, np.ndarray]  # the model's inputs, and the labels
Example = tuple[np.ndarray, ...]  # the ids of the two sides, and anything else for each id

_PAIRS_AT_ONCE = 20_000  # tokenised and packed together; this bounds the memory

_BUCKETS = (12, 16, 20, 26, 36)  # row lengths for single pairs, before the powers of two
LONGEST_ROW = 4096
DEFAULT_MAX_LENGTH = 256
_NO_END = -1  # on disk, ends a text whose tokenizer has no end id


class Shard:
    """Rows of one length, each `(sides, length)`: source ids and target ids, then padding."""

    def __init__(self, row_length: int, sides: int, folder: Path | None) -> None:
        self.row_length, self._sides, self.rows = row_length, sides, 0
        # The file has no name, so it goes with the process, however that ends.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, rows: np.ndarray) -> None:
        self._file.write(rows.astype(np.int32).tobytes())
        self._file.flush()
        self.rows += len(rows)

    def read(self, row: int) -> np.ndarray:
        size = self._sides * self.row_length * 4
        data = os.pread(self._file.fileno(), size, row * size)
        return np.frombuffer(data, np.int32).reshape(self._sides, self.row_length)


class Shards:
    """Tokenises pairs once, into a `Shard` for each row length.

    Attributes:
        shards: Those that have rows, shortest first.
        pairs: How many pairs they hold.
        too_long: How many were left out because a side had more than `max_length` ids.
        longest: The most ids that a side had.
        target_counts: How often each id stands in the targets.
    """

    def __init__(
        self,
        pairs: Iterable[Any],
        tokenizers: tuple[Tokenizer, Tokenizer],
        *,
        packed: bool,
        max_length: int,
        folder: Path | None = None,
    ) -> None:
        if not 2 <= max_length <= LONGEST_ROW:
            raise InputError(f"`max_length` must be from 2 to {LONGEST_ROW}, but is {max_length}.")
        self.tokenizers, self.packed, self.max_length = tokenizers, packed, max_length
        self.pairs = self.too_long = self.longest = 0
        self.target_counts = np.zeros(tokenizers[1].vocabulary_size, np.int64)
        shards: dict[int, Shard] = {}
        row_lengths: list[int] = []
        examples = self._examples(pairs)
        while ids := list(itertools.islice(examples, _PAIRS_AT_ONCE)):
            lengths = np.array([[len(side) for side in pair[:2]] for pair in ids])
            fits = np.flatnonzero(lengths.max(axis=1) <= max_length)
            self.pairs += len(fits)
            self.too_long += len(ids) - len(fits)
            self.longest = int(lengths.max(initial=self.longest))
            labels = np.concatenate([example[1] for example in ids])
            np.add.at(self.target_counts, labels[labels >= 0], 1)
            row_lengths = row_lengths or _row_lengths(lengths, packed, max_length)
            for length, rows in pack(lengths[fits], row_lengths, share_rows=packed).items():
                if length not in shards:
                    shards[length] = Shard(length, len(ids[0]), folder)
                shards[length].append(
                    self._fill([[ids[i] for i in fits[row]] for row in rows], length)
                )
        self.shards = [shards[length] for length in sorted(shards)]

    def padding(self, rows: int, length: int) -> np.ndarray:
        """Empty rows, `(rows, 2, length)`."""
        pad_ids = [[tokenizer.pad_id] for tokenizer in self.tokenizers]
        return np.full((rows, 2, length), pad_ids, np.int32)

    def batch(self, rows: np.ndarray) -> Batch:
        """What a model and its loss take, from rows `(B, 2, length)`."""
        source, target = self.tokenizers
        source_ids, labels = rows[:, 0], rows[:, 1]
        target_segments, target_positions = _locate(labels, target)
        # The decoder reads each label one step after it predicts it.
        target_ids = np.where(target_positions == 0, target.start_id, np.roll(labels, 1, axis=1))
        target_ids = np.where(target_segments > 0, target_ids, target.pad_id).astype(np.int32)
        source_segments, source_positions = _locate(source_ids, source)
        source_ids = np.where(source_segments > 0, source_ids, source.pad_id).astype(np.int32)
        if not self.packed:
            return (source_ids, target_ids), labels
        # A model that knows nothing of segments must not find its inputs here by their names.
        return {
            "packed_source_ids": source_ids,
            "source_segments": source_segments,
            "source_positions": source_positions,
            "packed_target_ids": target_ids,
            "target_segments": target_segments,
            "target_positions": target_positions,
        }, labels

    def require_few_too_long(self) -> None:
        """For a limit that the user did not choose, and that may cost them 1% of the pairs."""
        total = self.pairs + self.too_long
        if self.too_long > total / 100:
            raise InputError(
                f"{self.too_long:,} of the {total:,} pairs have a side of over {self.max_length} "
                f"pieces, and the longest has {self.longest:,}. To keep them, raise `max_length` "
                f"(up to {LONGEST_ROW}, and to the positions that the model has). To leave them "
                f"out, set it to {self.max_length}."
            )

    def _examples(self, pairs: Iterable[Any]) -> Iterator[Example]:
        source, target = self.tokenizers
        if not (source.suits_a_translator and target.suits_a_translator):
            raise InputError(NOT_FOR_TRANSLATING)
        if None in (target.start_id, target.end_id):
            raise InputError(
                "The targets' tokenizer has no start or no end word. Give `start` and `end` to "
                "`Tokenizer.from_keras`."
            )
        remaining = each_pair(pairs)
        while chunk := list(itertools.islice(remaining, _PAIRS_AT_ONCE)):
            sources, targets = zip(*chunk, strict=True)
            source_ids = source.encode_lazily(sources, source=True)
            if source.end_id is None:
                source_ids = (np.append(ids, _NO_END) for ids in source_ids)
            yield from zip(source_ids, target.encode_lazily(targets), strict=True)

    def _fill(self, rows: list[list[Example]], length: int) -> np.ndarray:
        filled = self.padding(len(rows), length)
        for row, pairs in zip(filled, rows, strict=True):
            for side, sentences in zip(row, zip(*pairs, strict=True), strict=True):
                ids = np.concatenate(sentences)
                side[: len(ids)] = ids
        return filled


def _locate(ids: np.ndarray, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Each token's sentence, from 1, and its position in it, from 0. Padding gets 0 for both."""
    starts = np.roll((ids == tokenizer.end_id) | (ids == _NO_END), 1, axis=1)
    starts[:, 0] = True
    index, real = np.arange(ids.shape[1]), (ids != tokenizer.pad_id) & (ids != _NO_END)
    positions = index - np.maximum.accumulate(index * starts, axis=1)
    return (starts.cumsum(axis=1) * real).astype(np.int32), (positions * real).astype(np.int32)


def _row_lengths(lengths: np.ndarray, packed: bool, max_length: int) -> list[int]:
    """XLA compiles the step once for each row length in use, so there are few."""
    if packed:  # attention costs more in a longer row, so the first holds all but a rare few
        first = max(24, math.ceil(np.quantile(lengths.max(axis=1), 0.98) / 8) * 8)
        choices = [first * 2**doublings for doublings in range(8)]
    else:
        choices = [*_BUCKETS, *(2**power for power in range(6, 12))]
    return [*(length for length in choices if length < max_length), max_length]


def each_pair(pairs: Iterable[Any]) -> Iterator[Pair]:
    """The pairs of a list or a stream. Anything else is refused."""
    refuse_table("pairs", pairs)
    for index, pair in enumerate(pairs):
        # A dict would give its keys, and a set has no first and second.
        is_pair = isinstance(pair, Sized) and not isinstance(pair, str | Mapping | Set)
        if not (is_pair and len(pair) == 2 and all(isinstance(text, str) for text in pair)):
            raise InputError(
                f"A pair is (source, target), two strings, but index {index} holds {pair!r:.200}."
            )
        source, target = pair
        yield source, target
