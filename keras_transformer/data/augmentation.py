"""Pairs for what a corpus of sentences lacks: words, phrases, Title Case and other numbers.

A model that has seen only sentences pads a word out to one, and has hardly learned to copy digits.
"""

import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.data.shards import Pair
from keras_transformer.data.word_alignment import align, enough_of

# How many pairs of each kind are added, for each pair of the corpus that was aligned.
_SHARES = {"words": 0.2, "phrases": 0.1, "titles": 0.04, "numbers": 0.02}
_LONGEST_PHRASE, _LONGEST_TITLE = 5, 12  # words
_LEAST_COUNT, _LEAST_SHARE = 3, 0.1  # of a word's uses, for a link that is to be trusted
_CAPITALISED = 0.3  # the share of single words that begin as a sentence does

_PUNCTUATION = string.punctuation + "“”„‘’«»¿¡…।。，"
_DIGITS = re.compile(r"\b[0-9]+\b")


class _Aligned(NamedTuple):
    source: list[str]
    target: list[str]
    links: dict[int, int]

    def linked(self, place: int) -> Pair:
        return _key(self.source[place]), _key(self.target[self.links[place]])


def added_pairs(pairs: Sequence[Pair], seed: int) -> list[Pair]:
    """Made from the first of `pairs` alone, and so they should be in random order."""
    rng, sentences = random.Random(seed), _aligned(pairs)
    uses = Counter(_key(word) for sentence in sentences for word in sentence.source)
    pairs, trusted = pairs[: len(sentences)], _trusted_links(sentences, uses)

    def drawn(kind: str, choices: list[Pair], weights: list[float] | None = None) -> list[Pair]:
        count = min(round(_SHARES[kind] * len(pairs)), 10 * len(choices))
        return rng.choices(choices, weights, k=count) if choices else []

    words = _words(sentences, trusted)
    singles = drawn("words", list(words), [count**0.5 for count in words.values()])
    short = [(a, b) for a, b in pairs if len(a.split()) <= _LONGEST_TITLE and _title(a) != a]
    with_numbers = [(a, b) for a, b in pairs if _numbers(a) and _numbers(a) == _numbers(b)]
    return [
        *(_capitalised(pair) if rng.random() < _CAPITALISED else pair for pair in singles),
        *drawn("phrases", list(_phrases(sentences, trusted, uses))),
        *((_title(source), target) for source, target in drawn("titles", short)),
        *(_with_other_numbers(pair, rng) for pair in drawn("numbers", with_numbers)),
    ]


def _aligned(pairs: Iterable[Pair]) -> list[_Aligned]:
    ids: defaultdict[str, int] = defaultdict(lambda: len(ids))

    def encode(words: list[str]) -> np.ndarray:
        return np.array([ids[_key(word)] for word in words])

    words = [(source.split(), target.split()) for source, target in pairs]
    links = align(enough_of((encode(source), encode(target)) for source, target in words))
    return [_Aligned(*pair, each) for pair, each in zip(words, links, strict=False)]


def _trusted_links(sentences: Sequence[_Aligned], uses: Counter[str]) -> set[Pair]:
    links = Counter(sentence.linked(i) for sentence in sentences for i in sentence.links)
    return {
        link
        for link, count in links.items()
        if all(link) and count >= max(_LEAST_COUNT, _LEAST_SHARE * uses[link[0]])
    }


def _words(sentences: Sequence[_Aligned], trusted: set[Pair]) -> dict[Pair, int]:
    """Each word with its commonest translation, as they are spelled inside a sentence."""
    spellings: defaultdict[str, Counter[Pair]] = defaultdict(Counter)
    for sentence in sentences:
        for i, j in sentence.links.items():
            if i and j and (link := sentence.linked(i)) in trusted:
                spellings[link[0]][_bare(sentence.source[i]), _bare(sentence.target[j])] += 1
    return {counts.most_common(1)[0][0]: counts.total() for counts in spellings.values()}


def _phrases(
    sentences: Sequence[_Aligned], trusted: set[Pair], uses: Counter[str]
) -> Iterator[Pair]:
    """Spans with no link that leaves them (Koehn et al. 2003), and with trusted ones at the edges.

    Each ends in a word that often ends a sentence, which rules out "a man with a".
    """
    last_words = Counter(_key(sentence.source[-1]) for sentence in sentences)
    may_end = {word for word, count in last_words.items() if count >= _LEAST_SHARE * uses[word]}
    for sentence in sentences:
        source, target, links = sentence
        edges = [i for i in links if sentence.linked(i) in trusted]
        for last in (i for i in edges if _key(source[i]) in may_end):
            for first in (i for i in edges if 0 < last - i < _LONGEST_PHRASE):
                start, end = links[first], links[last]
                is_closed = all(
                    (first <= i <= last) == (start <= j <= end) for i, j in links.items()
                )
                sides = source[first : last + 1], target[start : end + 1]
                is_plain = all(_bare(word) == word for side in sides for word in side[:-1])
                if is_closed and is_plain and abs(len(sides[0]) - len(sides[1])) <= 1:
                    yield _bare(" ".join(sides[0])), _bare(" ".join(sides[1]))


def _with_other_numbers(pair: Pair, rng: random.Random) -> Pair:
    """0 and 1 stay, since they can decide the form of a noun."""
    others = {
        number: str(rng.randrange(2, 10 ** rng.randint(1, len(number) + 2)))
        for number in _numbers(pair[0])
        if number not in ("0", "1")
    }
    source, target = (_DIGITS.sub(lambda x: others.get(x[0], x[0]), text) for text in pair)
    return source, target


def _numbers(text: str) -> list[str]:
    return sorted(_DIGITS.findall(text))


def _bare(word: str) -> str:
    return word.strip(_PUNCTUATION)


def _key(word: str) -> str:
    return _bare(word).lower()


def _capitalised(pair: Pair) -> Pair:
    source, target = (text[:1].upper() + text[1:] for text in pair)
    return source, target


def _title(text: str) -> str:
    return " ".join(word[:1].upper() + word[1:] for word in text.split())
