"""Batches sized in tokens, as a `tf.data.Dataset` for `model.fit`."""

import functools
import itertools
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.data import language_shards
from keras_transformer.data.shards import (
    DEFAULT_MAX_LENGTH,
    Batch,
    Shard,
    Shards,
    each_pair,
)
from keras_transformer.data.splitting import refusing_skip, split_by_source
from keras_transformer.errors import InputError
from keras_transformer.support.common import check_choice, check_positive
from keras_transformer.tokenizers.inputs import each_text, refuse_table
from keras_transformer.tokenizers.tokenizer import Tokenizer


def make_dataset(
    pairs: Iterable[Any],
    tokenizer: Tokenizer,
    *,
    target_tokenizer: Tokenizer | None = None,
    batch_tokens: int = 2240,
    max_length: int | None = None,
    packed: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    task: str | None = None,
) -> Any:
    """Batches of `(inputs, labels)` that hold every pair once, in a new order at each pass.

    Args:
        pairs: `(source, target)` strings. For a language model: plain texts, `(prompt, answer)`
            strings, dicts with those two keys, or chats, which are lists of messages. Of the last
            three, only the answers count. They are read once, and their ids are kept on disk.
        tokenizer: For the sources and, without `target_tokenizer`, for the targets.
        batch_tokens: The places for ids on each side of a batch.
        max_length: Pairs with more ids than this on a side are left out, with a warning. By
            default it is 256, and leaving out over 1% is refused. A plain text is never left out:
            it is spread over rows of this length.
        packed: Put several pairs or texts in a row; `inputs` is then a dict of ids, segments and
            positions, which `Transformer` or `LanguageModel` takes. Otherwise a row holds one,
            batches are bucketed by length, and `inputs` is `(source_ids, target_ids)` or a text's
            ids, which any model takes.
        seed: Fixes the orders. So does `keras.utils.set_random_seed`.
        validation_split: Hold out this share, and return `(training, validation)`. The two share
            no source, and are the same whatever the seed.
        task: What pairs of strings are for: "translate" or "generate". By default the first,
            unless the tokenizer is a published language model's.
    """
    if isinstance(pairs, str):
        raise InputError("Expected a list of pairs or of texts, but got one string.")
    refuse_table("pairs", pairs)
    remaining: Iterator[Any] = iter(pairs)
    first = list(itertools.islice(remaining, 1))
    kind, read = _kind_of(first[0] if first else None, tokenizer, task)
    if kind is not Shards and target_tokenizer is not None:
        raise InputError("These are a language model's texts, so `target_tokenizer` has no use.")
    tokenizers = tokenizer, target_tokenizer or tokenizer.target or tokenizer
    limit = DEFAULT_MAX_LENGTH if max_length is None else max_length
    tokenized = functools.partial(kind, tokenizers=tokenizers, packed=packed, max_length=limit)
    examples = read(itertools.chain(first, remaining))
    if validation_split is None:
        parts = [tokenized(examples)]
    else:
        examples = zip(examples) if read is each_text else examples
        with split_by_source(examples, validation_split) as split:
            parts = list(map(tokenized, split))

    for shards in parts:
        _require_spelled(shards)
    if max_length is None:
        parts[0].require_few_too_long()
    if too_long := sum(shards.too_long for shards in parts):
        message = f"Left out {too_long:,} pairs of over `max_length` ({limit}) ids."
        warnings.warn(message, stacklevel=2)
    seed = random.getrandbits(32) if seed is None else seed
    datasets = []
    for shards in parts:
        batches = Batches(shards, batch_tokens, seed=seed, parts=_replicas())
        datasets.append(refusing_skip(batches.as_dataset(itertools.count(), range(len(batches)))))
    return datasets[0] if validation_split is None else tuple(datasets)


def _kind_of(example: Any, tokenizer: Tokenizer, task: str | None) -> tuple[type[Shards], Any]:
    """The shards for examples like this one, and the function that checks each."""
    check_choice("task", task, (None, "translate", "generate"))
    if task == "translate":
        return Shards, each_pair
    if isinstance(example, str):
        return language_shards.TextShards, each_text
    if language_shards.is_chat(example):
        return language_shards.ChatShards, language_shards.each_chat
    has_prompt = isinstance(example, Mapping) and "prompt" in example
    if task or has_prompt or not tokenizer.suits_a_translator:
        return language_shards.AnswerShards, language_shards.each_answer
    return Shards, each_pair


def _require_spelled(shards: Shards) -> None:
    """A model would learn to write the unknown piece. A word list is expected to lack words."""
    tokenizer = shards.tokenizers[1]
    if tokenizer.is_from_keras or tokenizer.unknown_id is None:
        return
    if unknown := shards.target_counts[tokenizer.unknown_id]:
        raise InputError(
            f"The tokenizer cannot spell some characters of the targets, in {unknown:,} places. "
            "Add them first: `model, tokenizer = grow_vocabulary(model, tokenizer, targets)`."
        )


def _replicas() -> int:
    """Keras needs a batch to split evenly. A dataset is often made outside the strategy's scope."""
    if tf.distribute.has_strategy():
        return int(tf.distribute.get_strategy().num_replicas_in_sync)
    return len(tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU"))


class Batches:
    """The batches of any epoch, from any step: they depend on the seed and those numbers alone.

    Every epoch has the same number of batches, since Keras cuts later epochs to the first's length.

    Args:
        parts: Empty rows are added so that a batch splits evenly into this many parts.
        worker: `(index, count)`. Each of `count` workers reads only its share of every batch.
    """

    def __init__(
        self,
        shards: Shards,
        batch_tokens: int,
        *,
        seed: int,
        parts: int = 1,
        worker: tuple[int, int] = (0, 1),
    ) -> None:
        check_positive(batch_tokens=batch_tokens)
        if not shards.pairs:
            reason = f": all {shards.too_long:,} are longer than `max_length`" * bool(
                shards.too_long
            )
            raise InputError(f"There are no pairs to make batches from{reason}.")
        self._source, self._seed, self._worker = shards, seed, worker
        self._order = functools.lru_cache(2)(self._shuffle)
        self._plans: list[tuple[Shard, int, int]] = []  # a shard, its batches, and their rows
        for shard in shards.shards:
            count = math.ceil(shard.rows / max(1, batch_tokens // shard.row_length))
            height = math.ceil(shard.rows / count / parts) * parts
            self._plans.append((shard, count, height // worker[1]))

    def __len__(self) -> int:
        return sum(count for _, count, _ in self._plans)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        return (self._read(epoch, step) for step in range(len(self)))

    def as_dataset(self, epochs: Iterator[int], steps: Sequence[int]) -> tf.data.Dataset:
        """For `fit`. Each pass takes the next of `epochs`, and gives that epoch's `steps`.

        `Dataset.from_generator` would be simpler, but it makes glibc return freed memory at once,
        for the whole process. Every update would then fault its pages in again.
        """
        shard, _, height = self._plans[0]
        shape = (height, shard.row_length) if len(self._plans) == 1 else (None, None)
        example = self._source.batch(self._source.padding(2, 2))
        types = [tf.int32] * len(tf.nest.flatten(example))

        def read(epoch: tf.Tensor, step: tf.Tensor) -> Batch:
            arrays = tf.numpy_function(
                lambda *place: tf.nest.flatten(self._read(*map(int, place))), [epoch, step], types
            )
            return tf.nest.pack_sequence_as(example, [tf.ensure_shape(x, shape) for x in arrays])

        def one_pass(_: tf.Tensor) -> tf.data.Dataset:
            epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
            numbers = tf.data.Dataset.from_tensor_slices(np.asarray(steps))
            return numbers.map(as_written(lambda step: read(epoch, step)))

        as_written = tf.autograph.experimental.do_not_convert
        dataset = tf.data.Dataset.range(1).flat_map(as_written(one_pass))
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(steps)))
        # The autotuner sleeps for up to a minute, and closing an iterator waits for it to wake.
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.prefetch(2).with_options(options)

    def _shuffle(self, epoch: int) -> list[tuple[Shard, np.ndarray, int]]:
        """For each of the epoch's steps: a shard, this worker's rows of it, and the height."""
        generator = np.random.default_rng([self._seed, epoch])
        worker, workers = self._worker
        batches = [
            (shard, rows[worker::workers], height)
            for shard, count, height in self._plans
            for rows in np.array_split(generator.permutation(shard.rows), count)
        ]
        return [batches[index] for index in generator.permutation(len(batches))]

    def _read(self, epoch: int, step: int) -> Batch:
        shard, rows, height = self._order(epoch)[step]
        ids = self._source.padding(height, shard.row_length)
        for place, row in enumerate(rows.tolist()):
            ids[place] = shard.read(row)
        return self._source.batch(ids)
