"""A stream of pairs, read once and kept on disk, with what training needs to know about it."""

import hashlib
import random
import re
import tempfile
import unicodedata
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_transformer.data.shards import Pair, each_pair
from keras_transformer.progress import bar

_SEPARATORS = re.compile("[\t\r\n]")  # the tokenizer takes these for spaces anyway
_SAMPLE_PAIRS = 100_000
_SAMPLE_CHARACTERS = 1000  # of one text


class Corpus:
    """Pairs with text on both sides, which can be iterated any number of times.

    Attributes:
        read: How many pairs came in.
        empty: How many of those had an empty side, and were dropped.
        digest: Identifies the pairs that were kept, whatever form their file had.
    """

    def __init__(self, pairs: Iterable[Pair], *, seed: int = 0, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._held_out: set[int] = set()
        self._seed = seed
        self.read = self.empty = 0
        digest = hashlib.sha256()
        for pair in bar("Reading", unit="pairs", iterable=each_pair(pairs)):
            source, target = (_SEPARATORS.sub(" ", text).strip() for text in pair)
            self.read += 1
            if not (source and target):
                self.empty += 1
                continue
            line = unicodedata.normalize("NFC", f"{source}\t{target}\n").encode()
            self._file.write(line)
            digest.update(line)
        self.digest = digest.hexdigest()

    def __len__(self) -> int:
        return self.read - self.empty - len(self._held_out)

    def __iter__(self) -> Iterator[Pair]:
        return (_parse(line) for index, line in self._lines() if index not in self._held_out)

    def hold_out(self, count: int) -> list[Pair]:
        """Take `count` random pairs out of the corpus."""
        self._held_out = self._choose(count)
        return [_parse(line) for index, line in self._lines() if index in self._held_out]

    def sample(self) -> list[Pair]:
        """The whole of a small corpus, or enough of a large one to learn a vocabulary from."""
        chosen = self._choose(_SAMPLE_PAIRS + len(self._held_out)) - self._held_out
        pairs = [_parse(line) for index, line in self._lines() if index in chosen]
        random.Random(self._seed).shuffle(pairs)  # so that its start is a fair sample too
        return [(a[:_SAMPLE_CHARACTERS], b[:_SAMPLE_CHARACTERS]) for a, b in pairs]

    def _choose(self, count: int) -> set[int]:
        kept = self.read - self.empty
        return set(random.Random(f"{self._seed} {count}").sample(range(kept), min(count, kept)))

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        self._file.seek(0)
        return enumerate(self._file)


def _parse(line: bytes) -> Pair:
    source, target = line[:-1].decode().split("\t")
    return source, target
