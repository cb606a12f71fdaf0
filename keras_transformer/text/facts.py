"""What a tokenizer records about its texts, and whether that makes them prose.

Only prose is split into sentences and has its numbers, tags and placeholders pinned. A model that
adds numbers or writes headlines must get its text as it is.
"""

import dataclasses
import heapq
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from keras_transformer.errors import InputError

if TYPE_CHECKING:
    from keras_transformer.text.tokenizer import Tokenizer

MIN_WITH_WORDS = 0.8  # of the texts; well above the half that one side makes up
MAX_SEVERAL_SENTENCES = 0.4  # of the texts; below the half that one side makes up
MAX_LENGTH_RATIO = 2  # between the two sides of the pairs
_SAMPLE = 20_000  # texts or pairs that the shares are taken from

_WORD = re.compile(r"[^\W\d_]{2,}|[^\W\d_][\u0900-\u0eff]")  # an Indic or Thai vowel is no `\w`
_SENTENCE_BREAK = re.compile(r"""(?:(?:\w{3}|\w )\.|\w ?[!?])["'”’»)]*\s+\S|[。！？।]\W{0,3}\w""")
_NUMBER = re.compile(r"\d{3,}")
# T5's "translate English to German:", Marian's ">>deu<<" and MADLAD's "<2de>".
_ASKS_FOR_TRANSLATION = re.compile(r"\s*(translate\b.*|>>\S+<<|<2\S+>)\s*", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Facts:
    """Each is None where nothing was recorded, as for a published vocabulary.

    Attributes:
        usual_length: 90% of the texts, or of the pairs' sources, have at most this many ids.
        longest: The ids of the longest of them.
        longest_output: The ids that an output must be allowed, however short its source: those of
            the longest text, or of the longest target that is over twice as long as its source.
        with_words: The share of the texts that consist of words, not of digits, symbols or codes.
        several_sentences: The share of the texts that have more than one sentence.
        pairs_are_prose: Whether the pairs of a run look like translations, sentence by sentence.
        needs_prefix: Whether the model does many tasks, and is told which by a prefix, as T5 is.
        target_language: The code of the targets' language, where a run was told it.
        source_language: The same for its sources.
    """

    usual_length: int | None = None
    longest: int | None = None
    longest_output: int | None = None
    with_words: float | None = None
    several_sentences: float | None = None
    pairs_are_prose: bool | None = None
    needs_prefix: bool | None = None
    source_language: str | None = None
    target_language: str | None = None


def decide_prose(source: "Tokenizer", target: "Tokenizer", prose: bool | None = None) -> bool:
    """Whether a model with these tokenizers translates prose. `prose` overrides the evidence."""
    if prose is not None:
        return bool(prose)
    facts, prefix = source.facts, source.task_prefix
    if facts.pairs_are_prose is not None:
        return facts.pairs_are_prose
    if source.is_from_keras or target.is_from_keras:
        raise InputError(
            "A TextVectorization does not tell what the model's task is. Pass `prose=True` if it "
            "translates sentences, so that texts are split and their numbers and tags kept, or "
            "`prose=False` to hand it each text as it is."
        )
    if prefix and not asks_for_translation(prefix):
        return False
    if facts.needs_prefix and not prefix:  # each text then names its own task
        return False
    return all(
        side.with_words is None or _is_prose(side.with_words, side.several_sentences or 0)
        for side in (facts, target.facts)
    )


def asks_for_translation(task_prefix: str) -> bool:
    return bool(_ASKS_FOR_TRANSLATION.fullmatch(task_prefix))


def record_texts(texts: Sequence[str], tokenizer: "Tokenizer") -> "Tokenizer":
    """The tokenizer, with the facts of the texts that it was trained on."""
    texts = [text for text in texts if text.strip()] or texts
    sample = _sample(texts)
    lengths = _lengths(sample, tokenizer)
    longest = int(max(*lengths, *_lengths(heapq.nlargest(100, texts, len), tokenizer)))
    facts = Facts(
        usual_length=_usual(lengths),
        longest=longest,
        longest_output=longest,
        with_words=_share(map(_has_words, sample)),
        several_sentences=_share(map(_has_several_sentences, sample)),
    )
    return tokenizer.replace(facts=facts)


def record_pairs(
    pairs: Iterable[tuple[str, str]], source: "Tokenizer", target: "Tokenizer"
) -> tuple["Tokenizer", "Tokenizer"]:
    """The tokenizers, with the facts of the pairs that a model is to be trained on."""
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
    read, written = _lengths(sources, source), _lengths(targets, target)
    facts = Facts(
        usual_length=_usual(read),
        longest=longest,
        longest_output=longest_output,
        pairs_are_prose=_are_translations(sources, targets, written.sum() / read.sum()),
    )
    recorded = source.replace(facts=facts)
    return recorded, recorded if target is source else target.replace(facts=facts)


def _are_translations(sources: Sequence[str], targets: Sequence[str], id_ratio: float) -> bool:
    several = _share(map(_has_several_sentences, sources))
    with_words = min(_share(map(_has_words, side)) for side in (sources, targets))
    # Scripts differ in what a character or a byte says, and vocabularies in what a piece does.
    read, written = "".join(sources), "".join(targets)
    ratios = id_ratio, len(written) / len(read), len(written.encode()) / len(read.encode())
    alike = any(1 / MAX_LENGTH_RATIO <= ratio <= MAX_LENGTH_RATIO for ratio in ratios)
    kept = [
        all(number in re.sub(r"\D", "", target) for number in numbers)
        for source, target in zip(sources, targets, strict=True)
        if (numbers := _NUMBER.findall(source))
    ]
    rewrites_numbers = len(kept) > len(sources) / 4 and _share(kept) < 0.5
    joins_sentences = several > 0.1 and _share(map(_has_several_sentences, targets)) < several / 3
    return _is_prose(with_words, several) and alike and not (rewrites_numbers or joins_sentences)


def _is_prose(with_words: float, several_sentences: float) -> bool:
    return with_words >= MIN_WITH_WORDS and several_sentences <= MAX_SEVERAL_SENTENCES


def _has_words(text: str) -> bool:
    words = any(not word.isupper() for word in _WORD.findall(text))
    return words and sum(map(str.isalpha, text)) > sum(map(str.isdigit, text))


def _has_several_sentences(text: str) -> bool:
    return bool(_SENTENCE_BREAK.search(text))


def _sample(texts: Sequence[str]) -> list[str]:
    """Drawn at random, since every other text may be a source."""
    places = np.random.default_rng(0).permutation(len(texts))[:_SAMPLE]
    return [texts[place] for place in places]


def _lengths(texts: Iterable[str], tokenizer: "Tokenizer") -> np.ndarray:
    return np.array([len(ids) for ids in tokenizer.encode_lazily(texts)])


def _usual(lengths: np.ndarray) -> int:
    return math.ceil(np.quantile(lengths, 0.9))


def _share(flags: Iterable[bool]) -> float:
    return round(float(np.mean(list(flags))), 4)
