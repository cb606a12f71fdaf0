"""Which words translate which, as a corpus alone tells it: IBM Model 1 (Brown et al. 1993)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

Ids = tuple[np.ndarray, np.ndarray]  # of a source and of its target

_MOST_MEETINGS = 8_000_000  # of a source token and a target token; this bounds the memory
_ROUNDS = 4
_NEARNESS = 2.0  # how much a like place in the sentence counts, after Dyer et al. (2013)


class Translations(NamedTuple):
    """A value for each source id and target id that meet in a pair, in the order of the ids."""

    source: np.ndarray
    target: np.ndarray
    probability: np.ndarray  # of the target id, given the source id
    entry: np.ndarray  # for each pair's `(target, source)` matrix in turn, the places of these


def enough_of(pairs: Iterable[Ids]) -> list[Ids]:
    """The first pairs: as many as a model can be learned from in bounded memory."""
    first, total = [], 0
    for source, target in pairs:
        first.append((source, target))
        if (total := total + len(source) * len(target)) > _MOST_MEETINGS:
            break
    return first


def learn_translations(pairs: Sequence[Ids]) -> Translations:
    """Plain co-occurrence would rank "a" and "the" first for every word.

    Here a pair's source tokens compete to explain each target token, so each keeps what is its own.
    """
    keys = [np.add.outer(target, source.astype(np.int64) << 32).ravel() for source, target in pairs]
    entries, entry = np.unique(np.concatenate(keys), return_inverse=True)
    source_id, target_id = np.divmod(entries, 2**32)
    rivals = np.concatenate([np.full(len(target), len(source)) for source, target in pairs])
    starts = rivals.cumsum() - rivals  # each target token's rivals lie together

    probability = np.ones(len(entries))
    for _ in range(_ROUNDS):
        share = probability[entry]
        share /= np.repeat(np.add.reduceat(share, starts), rivals)
        counts = np.bincount(entry, share)
        probability = counts / np.bincount(source_id, counts)[source_id]
    return Translations(source_id, target_id, probability, entry)


def align(pairs: Sequence[Ids]) -> Iterator[dict[int, int]]:
    """For each pair, source places and their target places. Each is the other's likeliest."""
    backward = _probabilities([(target, source) for source, target in pairs])
    for there, back in zip(_probabilities(pairs), backward, strict=True):
        targets, sources = ((np.arange(size) + 0.5) / size for size in there.shape)
        scores = there * back.T * np.exp(-_NEARNESS * np.abs(targets[:, None] - sources))
        best_source, best_target = scores.argmax(axis=1).tolist(), scores.argmax(axis=0).tolist()
        yield {i: j for i, j in enumerate(best_target) if best_source[j] == i}


def _probabilities(pairs: Sequence[Ids]) -> list[np.ndarray]:
    """For each pair, `(target, source)`."""
    learned, shapes = learn_translations(pairs), [(len(b), len(a)) for a, b in pairs]
    flat = np.split(learned.probability[learned.entry], np.prod(shapes, axis=1).cumsum()[:-1])
    return [values.reshape(shape) for values, shape in zip(flat, shapes, strict=True)]
