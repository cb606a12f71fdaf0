"""From pairs to all that the first update needs: the split, the vocabulary and the model."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.data.corpus import Corpus
from keras_transformer.data.shards import Pair, Shards
from keras_transformer.decoding.shortlist import Lexicon, learn_lexicon
from keras_transformer.errors import InputError
from keras_transformer.models.base import TranslationModel
from keras_transformer.progress import bar, notice
from keras_transformer.runs import Run, Vocabulary
from keras_transformer.runs.settings import Recipe, Settings
from keras_transformer.text.tokenizer import Tokenizer


def read_corpus(
    pairs: Iterable[Pair],
    validation_pairs: Iterable[Pair] | None,
    recipe: Recipe,
    folder: Path | None,
) -> tuple[Corpus, list[Pair], dict[str, str | None]]:
    """The training corpus, the validation pairs, and a digest of each."""
    given = (
        None
        if validation_pairs is None
        else _read("validation data", validation_pairs, recipe, folder)
    )
    corpus = _read("corpus", pairs, recipe, folder)
    digests = {"training": corpus.digest, "validation": given.digest if given else None}
    if given:
        return corpus, list(given), digests
    if len(corpus) < 2:
        raise InputError("The corpus has only 1 pair, so none can be held out for validation.")
    return (
        corpus,
        corpus.hold_out(min(recipe.max_validation_pairs, max(1, len(corpus) // 20))),
        digests,
    )


def _read(name: str, pairs: Iterable[Pair], recipe: Recipe, folder: Path | None) -> Corpus:
    corpus = Corpus(pairs, seed=recipe.seed, folder=folder)
    if not corpus:
        detail = (
            f"all {corpus.read:,} pairs have an empty side" if corpus.read else "it has no pairs"
        )
        raise InputError(f"The {name} is empty: {detail}.")
    if corpus.empty and name != "corpus":
        notice(f"Dropped {corpus.empty:,} validation pairs with an empty side.")
    return corpus


def learn_vocabulary(corpus: Corpus, recipe: Recipe, parent: Run | None) -> Vocabulary:
    """New tokenizers, or the parent's, and a shortlist for this corpus."""
    sources, targets = zip(*corpus.sample(), strict=True)
    if parent is not None:
        vocabulary = parent.vocabulary
    elif recipe.target_vocabulary_size:
        vocabulary = Vocabulary(
            Tokenizer.train(sources, recipe.vocabulary_size),
            Tokenizer.train(targets, recipe.target_vocabulary_size),
        )
    else:
        vocabulary = Vocabulary(Tokenizer.train(sources + targets, recipe.vocabulary_size))
    source, target = vocabulary.tokenizers
    sizes = source.vocabulary_size, target.vocabulary_size
    pairs = zip(
        source.encode_lazily(sources, source=True), target.encode_lazily(targets), strict=True
    )
    lexicon = learn_lexicon(pairs, sizes)
    if known := vocabulary.lexicon:  # the parent's, which covers words that this corpus lacks
        likely = np.hstack([known.likely, lexicon.likely])
        lexicon = Lexicon(likely, np.union1d(known.commonest, lexicon.commonest))
    return vocabulary._replace(lexicon=lexicon)


def longest_pair(recipe: Recipe, model: TranslationModel) -> int:
    """The most ids on a side that both the recipe and the model allow."""
    return min(recipe.max_length, model.max_positions or recipe.max_length)


def tokenize(
    corpus: Corpus,
    vocabulary: Vocabulary,
    model: TranslationModel,
    recipe: Recipe,
    folder: Path | None,
) -> Shards:
    max_length = longest_pair(recipe, model)
    pairs = bar("Tokenising", unit="pairs", iterable=corpus)
    shards = Shards(
        pairs,
        vocabulary.tokenizers,
        packed=model.takes_packed_batches,
        max_length=max_length,
        folder=folder,
    )
    held_out = corpus.read - corpus.empty - len(corpus)
    source, target = next(iter(corpus))
    lines = [
        f"Read {corpus.read:,} pairs, and kept {shards.pairs:,} for training.",
        corpus.empty and f"Dropped {corpus.empty:,} with an empty side.",
        shards.too_long
        and f"Dropped {shards.too_long:,} longer than `max_length` ({max_length} pieces).",
        held_out and f"Held out {held_out:,} for validation, since no validation pairs were given.",
        f"Example: {source!r:.200} -> {target!r:.200}",
    ]
    notice("\n  ".join(line for line in lines if line))
    return shards


def build_model(
    settings: Settings, vocabulary: Vocabulary, parent: Run | None, dtype: str
) -> TranslationModel:
    source, target = vocabulary.tokenizers
    config = (
        parent.model.get_config()
        if parent
        else {
            "vocabulary_size": source.vocabulary_size,
            "target_vocabulary_size": None if target is source else target.vocabulary_size,
            "pad_id": target.pad_id,
            "start_id": target.start_id,
            "end_id": target.end_id,
        }
    )
    try:
        model = settings.model_class(**{**config, **settings.model, "dtype": dtype})
    except ValueError as error:
        raise InputError(f"These settings make no model. {error}") from error
    if parent:
        model.set_weights(parent.model.get_weights())
    return model


def require_memory(settings: Settings, vocabulary: Vocabulary) -> None:
    """A run holds each weight at least four times: two models, a gradient and a checkpoint."""
    with tf.Graph().as_default():  # where variables take no memory
        parameters = build_model(settings, vocabulary, None, "float32").count_params()
    needed, memory = 16 * parameters, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        raise InputError(
            f"These settings make a model of {parameters:,} parameters, whose training needs over "
            f"{needed / 1e9:,.0f} GB, but this machine has {memory / 1e9:,.0f} GB. Lower "
            "`hidden_dim`, `intermediate_dim` or the other sizes."
        )
