"""Which pairs to train on and which to score, with a report of what became of each."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_transformer.data.corpus import Corpus
from keras_transformer.data.shards import Pair
from keras_transformer.errors import InputError
from keras_transformer.runs.settings import Recipe


class Split(NamedTuple):
    corpus: Corpus
    validation: list[Pair]
    digests: dict[str, str | None]
    report: list[str]


def split(
    pairs: Iterable[Pair],
    validation_pairs: Iterable[Pair] | None,
    recipe: Recipe,
    folder: Path | None,
    *,
    by_source: bool = True,
) -> Split:
    """With `by_source`, no pair that is scored shares its source with one that is trained on."""
    given = None
    if validation_pairs is not None:
        given = _read("validation data", validation_pairs, recipe, folder)
    corpus = _read("corpus", pairs, recipe, folder)
    digests = {"training": corpus.digest, "validation": given.digest if given else None}
    report = [f"Dropped {corpus.empty:,} with an empty side."] * bool(corpus.empty)
    report += _clean(corpus, recipe)
    if given is None:
        validation, note = _hold_out(corpus, recipe, by_source)
        return Split(corpus, validation, digests, [*report, note])
    report += [f"Dropped {given.empty:,} validation pairs with an empty side."] * bool(given.empty)
    report += _keep_apart(corpus, given) if by_source else []
    return Split(corpus, list(given), digests, report)


def _read(name: str, pairs: Iterable[Pair], recipe: Recipe, folder: Path | None) -> Corpus:
    corpus = Corpus(pairs, seed=recipe.seed, folder=folder)
    if not corpus:
        detail = f"all {corpus.read:,} pairs have an empty side"
        raise InputError(f"The {name} is empty: {detail if corpus.read else 'it has no pairs'}.")
    return corpus


def _clean(corpus: Corpus, recipe: Recipe) -> list[str]:
    report, settings = [], recipe.model_dump()
    for setting, which, kind in (
        ("deduplicate", corpus.repeats, "exact repeats"),
        ("drop_copies", corpus.copies, "untranslated copies"),
        ("drop_unequal", corpus.unequal, "pairs of very unequal length"),
    ):
        if not (count := (which := which & corpus.kept).sum()):
            continue
        example = f"{count:,} {kind}, such as {_first(corpus, which)}."
        if settings[setting]:
            corpus.drop(which)
            report.append(f"Dropped {example}")
        else:
            report.append(f"Kept {example} `{setting}=true` drops them.")
        if not corpus:
            raise InputError(f"The corpus is empty: `{setting}` drops all that is left of it.")
    return report


def _hold_out(corpus: Corpus, recipe: Recipe, by_source: bool) -> tuple[list[Pair], str]:
    count = min(recipe.max_validation_pairs, max(1, len(corpus) // 20))
    held = corpus.choose_by_source(count) if by_source else corpus.choose(count)
    if not 0 < held.sum() < len(corpus):
        what = "pair" if len(corpus) == 1 else "source"
        raise InputError(f"The corpus has only 1 {what}, so none can be held out for validation.")
    corpus.drop(held)
    note = f"Held out {held.sum():,} for validation, since no validation pairs were given."
    return list(corpus.pairs(held)), note


def _keep_apart(corpus: Corpus, given: Corpus) -> list[str]:
    """Validation gives up the sources that both have, unless that would take most of it."""
    if not (seen := given.sharing_a_source(corpus)).any():
        return []
    if 2 * seen.sum() <= len(given):
        given.drop(seen)
        return [
            f"Left out {seen.sum():,} validation pairs whose source is trained on, such as "
            f"{_first(given, seen)}."
        ]
    if (shared := corpus.sharing_a_source(given)).sum() < len(corpus):
        corpus.drop(shared)
        return [
            f"Dropped {shared.sum():,} whose source is in the validation data, such as "
            f"{_first(corpus, shared)}."
        ]
    raise InputError(
        "Every source of the corpus is in the validation data too, so its scores would say "
        "nothing. Give other validation pairs, or none, and some will be held out."
    )


def _first(corpus: Corpus, which: np.ndarray) -> str:
    source, target = next(corpus.pairs(which))
    return f"{source[:80]!r} -> {target[:80]!r}"
