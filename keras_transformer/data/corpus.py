"""A stream of pairs, read once and kept on disk, with what training needs to know about it."""

import array
import hashlib
import itertools
import random
import re
import tempfile
import unicodedata
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_transformer.data.shards import Pair, each_pair
from keras_transformer.support.progress import bar

_SEPARATORS = re.compile("[\t\r\n]")  # the tokenizer takes these for spaces anyway
SAMPLE_PAIRS = 100_000
_SAMPLE_CHARACTERS = 1000  # of one text
# In bytes, since a character says far more in some scripts than in others.
_UNEQUAL_FACTOR, _UNEQUAL_MARGIN = 4, 20


class Corpus:
    """Pairs with text on both sides, which can be iterated any number of times.

    Attributes:
        read: How many pairs came in.
        empty: How many of those had an empty side, and were dropped.
        digest: Identifies the others, whatever form their file had.
        kept: For each of those, whether it is still in the corpus.
        repeats: For each, whether an earlier one is the same.
        copies: For each, whether its target is its source.
        unequal: For each, whether one side is many times as long as the other.
    """

    def __init__(self, pairs: Iterable[Pair], *, seed: int = 0, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._seed = seed
        self.read = self.empty = 0
        digest, hashes, unequal = hashlib.sha256(), array.array("q"), bytearray()
        for pair in bar("Reading", unit="pairs", iterable=each_pair(pairs)):
            source, target = (_clean(text) for text in pair)
            self.read += 1
            if not (source and target):
                self.empty += 1
                continue
            line = b"%b\t%b\n" % (source, target)
            self._file.write(line)
            digest.update(line)
            hashes.extend((_hash(source), _hash(target)))
            shorter, longer = sorted((len(source), len(target)))
            unequal.append(longer > _UNEQUAL_FACTOR * shorter + _UNEQUAL_MARGIN)
        self.digest = digest.hexdigest()
        sources, targets = np.frombuffer(hashes, np.int64).reshape(-1, 2).T
        self.source_hashes = sources.copy()
        self.kept = np.ones(len(sources), bool)
        self.copies, self.unequal = sources == targets, np.frombuffer(unequal, bool)
        self.repeats = np.ones(len(sources), bool)
        self.repeats[np.unique(3 * sources + targets, return_index=True)[1]] = False

    def __len__(self) -> int:
        return int(self.kept.sum())

    def __iter__(self) -> Iterator[Pair]:
        return self.pairs(self.kept)

    def pairs(self, which: np.ndarray) -> Iterator[Pair]:
        self._file.seek(0)
        return map(_parse, itertools.compress(self._file, which))

    def drop(self, which: np.ndarray) -> None:
        self.kept = self.kept & ~which

    def sharing_a_source(self, other: "Corpus") -> np.ndarray:
        """For each pair, whether it is kept and `other` has kept a pair with its source."""
        return self.kept & np.isin(self.source_hashes, other.source_hashes[other.kept])

    def choose_by_source(self, count: int) -> np.ndarray:
        """All pairs of some random sources: at most `count` if that can be, and never all."""
        places = np.flatnonzero(self.kept)
        _, firsts, sizes = np.unique(
            self.source_hashes[places], return_index=True, return_counts=True
        )
        order = np.argsort(firsts)  # hashes differ from process to process
        firsts, sizes = places[firsts[order]], sizes[order]
        drawn, chosen = self._draw(len(firsts), min(count, len(firsts) - 1)), []
        for group in drawn:
            if sizes[group] <= count:
                chosen.append(group)
                count -= sizes[group]
        chosen = chosen or sorted(drawn, key=sizes.__getitem__)[:1]
        return self.kept & np.isin(self.source_hashes, self.source_hashes[firsts[chosen]])

    def choose(self, count: int) -> np.ndarray:
        """At most `count` random pairs."""
        places, chosen = np.flatnonzero(self.kept), np.zeros_like(self.kept)
        chosen[places[self._draw(len(places), min(count, len(places)))]] = True
        return chosen

    def sample(self) -> list[Pair]:
        """The whole of a small corpus, or enough of a large one to learn a vocabulary from."""
        pairs = list(self.pairs(self.choose(SAMPLE_PAIRS)))
        random.Random(self._seed).shuffle(pairs)  # so that its start is a fair sample too
        return [(a[:_SAMPLE_CHARACTERS], b[:_SAMPLE_CHARACTERS]) for a, b in pairs]

    def _draw(self, total: int, count: int) -> list[int]:
        return random.Random(f"{self._seed} {count}").sample(range(total), count)


def _clean(text: str) -> bytes:
    return unicodedata.normalize("NFC", _SEPARATORS.sub(" ", text).strip()).encode()


def _hash(text: bytes) -> int:
    """A tokenizer takes a run of spaces for one."""
    return hash(b" ".join(text.split()) if b"  " in text else text)


def _parse(line: bytes) -> Pair:
    source, target = line[:-1].decode().split("\t")
    return source, target
