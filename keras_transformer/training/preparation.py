"""From a corpus to all that the first update needs: the vocabulary, the ids and the model."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.data.augmentation import added_pairs
from keras_transformer.data.corpus import SAMPLE_PAIRS, Corpus
from keras_transformer.data.shards import Shards
from keras_transformer.errors import InputError
from keras_transformer.generation.shortlist import Lexicon, learn_lexicon
from keras_transformer.models.translation import TranslationModel
from keras_transformer.runs import Run, Vocabulary
from keras_transformer.runs.settings import Recipe, Settings
from keras_transformer.support.progress import bar, notice
from keras_transformer.tokenizers import sentencepiece_model
from keras_transformer.tokenizers.metadata import declared_prose, metadata_of_pairs, treatment
from keras_transformer.tokenizers.tokenizer import Tokenizer
from keras_transformer.training import growth
from keras_transformer.training.cleaning import Split

_MOST_PIECES, _BYTES_FOR_ALL_PIECES = 8000, 3_500_000
_BEYOND_THE_ALPHABET = 1000  # the 256 bytes, the special ids, and some merges
_NOT_PROSE = (
    "The corpus names no two languages, so texts will reach the model untouched. If it translates, "
    "give --prose, here or to `export`, to keep paragraphs, tags and placeholders."
)


def learn_vocabulary(
    corpus: Corpus, recipe: Recipe, parent: Run | None, languages: Sequence[str] | None = None
) -> Vocabulary:
    """New tokenizers, or the parent's grown to spell this corpus; and a shortlist for it.

    `languages` are those that the corpus's files name.
    """
    sources, targets = zip(*corpus.sample(), strict=True)
    if parent is not None:
        vocabulary = _grown(parent, corpus)
    elif recipe.target_vocabulary_size:
        vocabulary = Vocabulary(
            Tokenizer.train(sources, _vocabulary_size(recipe, sources)),
            Tokenizer.train(targets, recipe.target_vocabulary_size),
        )
    else:
        texts = sources + targets
        vocabulary = Vocabulary(Tokenizer.train(texts, _vocabulary_size(recipe, texts)))
    languages = recipe.languages.split(",") if recipe.languages else languages
    vocabulary = _with_metadata(vocabulary, corpus, recipe.prose, languages, parent is not None)
    if recipe.prose is None and treatment(vocabulary.tokenizer) != "prose":
        notice(_NOT_PROSE)
    source, target = vocabulary.tokenizers
    sizes = source.vocabulary_size, target.vocabulary_size
    pairs = zip(
        source.encode_lazily(sources, source=True), target.encode_lazily(targets), strict=True
    )
    lexicon = learn_lexicon(pairs, sizes)
    if known := vocabulary.lexicon:  # the parent's, which covers words that this corpus lacks
        added = (0, sizes[0] - len(known.likely)), (0, 0)
        likely = np.hstack([np.pad(known.likely, added, "edge"), lexicon.likely])
        lexicon = Lexicon(likely, np.union1d(known.commonest, lexicon.commonest))
    return vocabulary._replace(lexicon=lexicon)


def _vocabulary_size(recipe: Recipe, texts: Sequence[str]) -> int:
    """A text's distinct words grow as the root of its length (Heaps' law), and so do its pieces.

    In a small corpus, the rarer pieces of a large vocabulary come too seldom to be learned.
    """
    if recipe.vocabulary_size != "auto":
        return recipe.vocabulary_size
    share = min(1, sum(len(text.encode()) for text in texts) / _BYTES_FOR_ALL_PIECES)
    alphabet = set(itertools.chain.from_iterable(texts))
    return max(round(_MOST_PIECES * share**0.5), len(alphabet) + _BEYOND_THE_ALPHABET)


def _grown(parent: Run, corpus: Corpus) -> Vocabulary:
    """Two tokenizers that share a matrix, as Marian's do, get the same pieces."""
    source, target = parent.vocabulary.tokenizers
    missing = [
        sentencepiece_model.missing_characters(tokenizer.model, map(itemgetter(side), corpus))
        for side, tokenizer in enumerate((source, target))
    ]
    if not (characters := sorted({*missing[0], *missing[1]})):
        return parent.vocabulary
    notice(f"Added pieces for {len(characters):,} characters: {''.join(characters[:60])!r}")
    sizes = parent.model.vocabulary_size, parent.model.decoder_embedding().vocabulary_size
    if parent.model.target_vocabulary_size is None:
        missing = [characters, characters]
    grown = [
        growth.with_characters(tokenizer, added, size) if added else tokenizer
        for tokenizer, added, size in zip((source, target), missing, sizes, strict=True)
    ]
    return Vocabulary(grown[0], None if target is source else grown[1], parent.vocabulary.lexicon)


def _with_metadata(
    vocabulary: Vocabulary,
    corpus: Corpus,
    prose: bool | None,
    languages: Sequence[str] | None,
    fine_tuning: bool,
) -> Vocabulary:
    source, target = vocabulary.tokenizers
    before, pairs = source.metadata, corpus.pairs(corpus.choose(SAMPLE_PAIRS))
    metadata = metadata_of_pairs(pairs, source, target)
    if fine_tuning:  # a model does not forget the texts that it knew, recorded or not
        shares = before.several_sentences, metadata.several_sentences
        metadata = dataclasses.replace(
            before,
            longest=before.longest and max(before.longest, metadata.longest or 0),
            longest_output=max(before.longest_output or 0, metadata.longest_output or 0),
            several_sentences=None if None in shares else max(filter(None, shares), default=0.0),
            prose=declared_prose(source),
        )
    if languages:
        first, second = languages
        metadata = dataclasses.replace(
            metadata, source_language=first, target_language=second, prose=True
        )
    if prose is not None:
        metadata = dataclasses.replace(metadata, prose=prose)
    separate = None if target is source else target.replace(metadata=metadata)
    return Vocabulary(source.replace(metadata=metadata), separate, vocabulary.lexicon)


def longest_pair(recipe: Recipe, model: TranslationModel) -> int:
    """The most ids on a side that both the recipe and the model allow."""
    return min(recipe.max_length, model.max_positions or recipe.max_length)


def tokenize(
    split: Split,
    vocabulary: Vocabulary,
    model: TranslationModel,
    recipe: Recipe,
    folder: Path | None,
) -> Shards:
    """The corpus as ids. This also reports what became of its pairs."""
    corpus, length_limit = split.corpus, longest_pair(recipe, model)
    added = added_pairs(corpus.sample(), recipe.seed) if recipe.augment else []
    pairs = itertools.chain(corpus, added)
    shards = Shards(
        bar("Tokenising", unit="pairs", total=len(corpus) + len(added), iterable=pairs),
        vocabulary.tokenizers,
        packed=model.takes_packed_batches,
        max_length=length_limit,
        folder=folder,
    )
    source, target = next(iter(corpus))
    made = f", made {len(added):,} more from them" if recipe.augment else ""
    lines = [f"Read {corpus.read:,} pairs{made}, and kept {shards.pairs:,} for training."]
    lines += split.report
    if shards.too_long:
        lines += [f"Dropped {shards.too_long:,} longer than `max_length` ({length_limit} pieces)."]
    notice("\n  ".join([*lines, f"Example: {source!r:.200} -> {target!r:.200}"]))
    return shards


def build_model(
    settings: Settings, vocabulary: Vocabulary, parent: Run | None, dtype: str
) -> TranslationModel:
    source, target = vocabulary.tokenizers
    config = (
        {key: x for key, x in parent.model.get_config().items() if key != "parts"}
        if parent
        else {
            "vocabulary_size": source.vocabulary_size,
            "target_vocabulary_size": None if target is source else target.vocabulary_size,
            "pad_id": target.pad_id,
            "start_id": target.start_id,
            "end_id": target.end_id,
        }
    )
    for key, tokenizer in (("vocabulary_size", source), ("target_vocabulary_size", target)):
        config[key] = config[key] and max(config[key], tokenizer.vocabulary_size)
    try:
        model = settings.model_class(**{**config, **settings.model, "dtype": dtype})
    except ValueError as error:
        raise InputError(f"These settings make no model. {error}") from error
    if parent:
        growth.copy_weights(parent.model, model, vocabulary.tokenizers)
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
