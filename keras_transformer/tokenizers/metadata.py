"""What a tokenizer records about its texts and its model's task, and the handling that follows."""

import dataclasses
import heapq
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from keras_transformer.prose.sentences import sentence_counts

if TYPE_CHECKING:
    from keras_transformer.tokenizers.tokenizer import Tokenizer

# "prose" is all of docs/text.md. "sentences" only splits a text of several, and "whole" not even.
Treatment = Literal["prose", "sentences", "whole"]

RARE = 0.01  # a model has hardly seen a text of several sentences, if fewer than this share were
_SAMPLE = 20_000  # texts or pairs that the lengths are taken from
_SPLIT_SAMPLE, _SPLIT_CHARACTERS = 2000, 1000  # texts, and how much of each, that are split

# T5's "translate English to German:", Marian's ">>deu<<" and MADLAD's "<2de>".
_ASKS_FOR_TRANSLATION = re.compile(r"\s*(translate\b.*|>>\S+<<|<2\S+>)\s*", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Metadata:
    """Each is None where nothing was recorded, as for a published vocabulary.

    Attributes:
        usual_length: 90% of the texts, or of the pairs' sources, have at most this many ids.
        longest: The ids of the longest of them.
        longest_output: The ids that an output must be allowed, however short its source: those of
            the longest text, or of the longest target that is over twice as long as its source.
        several_sentences: The share of the texts that have more than one sentence.
        prose: Whether the model has been declared to translate sentences.
        target_language: The code of the targets' language, where a run's corpus named it.
        source_language: The same for its sources.
    """

    usual_length: int | None = None
    longest: int | None = None
    longest_output: int | None = None
    several_sentences: float | None = None
    prose: bool | None = None
    source_language: str | None = None
    target_language: str | None = None


def treatment(source: "Tokenizer", prose: bool | None = None) -> Treatment:
    """What becomes of a text on its way to a model with this tokenizer. `prose` declares it."""
    if (declared := declared_prose(source) if prose is None else prose) is not None:
        return "prose" if declared else "whole"
    share = source.metadata.several_sentences
    return "sentences" if share is not None and share < RARE else "whole"


def declared_prose(source: "Tokenizer") -> bool | None:
    if source.metadata.prose is None and _ASKS_FOR_TRANSLATION.fullmatch(source.task_prefix):
        return True
    return source.metadata.prose


def record_texts(texts: Sequence[str], tokenizer: "Tokenizer") -> "Tokenizer":
    """The tokenizer, with the metadata of the texts that it was trained on."""
    texts = [text for text in texts if text.strip()] or texts
    sample = _sample(texts)
    lengths = _lengths(sample, tokenizer)
    longest = int(max(*lengths, *_lengths(heapq.nlargest(100, texts, len), tokenizer)))
    metadata = Metadata(
        usual_length=_usual(lengths),
        longest=longest,
        longest_output=longest,
        several_sentences=_share_with_several_sentences(sample),
    )
    return tokenizer.replace(metadata=metadata)


def metadata_of_pairs(
    pairs: Iterable[tuple[str, str]], source: "Tokenizer", target: "Tokenizer"
) -> Metadata:
    """The metadata of the pairs that a model is to be trained on."""
    sample: list[tuple[str, str]] = []
    longest, longest_output, stride = 0, 0, 1
    remaining = iter(pairs)
    while chunk := list(itertools.islice(remaining, _SAMPLE)):
        sources, targets = zip(*chunk, strict=True)
        read, written = _lengths(sources, source), _lengths(targets, target)
        longest = int(read.max(initial=longest))
        longest_output = int(written[written > 2 * read].max(initial=longest_output))
        sample += chunk[::stride]
        if len(sample) > 2 * _SAMPLE:
            sample, stride = sample[::2], 2 * stride
    sources, targets = zip(*sample, strict=True)
    return Metadata(
        usual_length=_usual(_lengths(sources, source)),
        longest=longest,
        longest_output=longest_output,
        several_sentences=_share_with_several_sentences(_sample(sources + targets)),
    )


def _share_with_several_sentences(sample: Sequence[str]) -> float:
    """By the splitter that an export uses, so that it leaves texts like these alone."""
    counts = sentence_counts([text[:_SPLIT_CHARACTERS] for text in sample[:_SPLIT_SAMPLE]])
    return round(float(np.mean(counts.numpy() > 1)), 4)


def _sample(texts: Sequence[str]) -> list[str]:
    """Drawn at random, since every other text may be a source."""
    places = np.random.default_rng(0).permutation(len(texts))[:_SAMPLE]
    return [texts[place] for place in places]


def _lengths(texts: Iterable[str], tokenizer: "Tokenizer") -> np.ndarray:
    return np.array([len(ids) for ids in tokenizer.encode_lazily(texts)])


def _usual(lengths: np.ndarray) -> int:
    return math.ceil(np.quantile(lengths, 0.9))
