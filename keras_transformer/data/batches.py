"""Batches sized in tokens, as a `tf.data.Dataset` for `model.fit`."""

import functools
import itertools
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer._common import check_positive
from keras_transformer.data.shards import Pair, Shard, Shards
from keras_transformer.errors import InputError
from keras_transformer.text.tokenizer import Tokenizer

Batch = tuple[Any, np.ndarray]  # the model's inputs, and the labels


def make_dataset(
    pairs: Iterable[Pair],
    tokenizer: Tokenizer,
    *,
    target_tokenizer: Tokenizer | None = None,
    batch_tokens: int = 2240,
    max_length: int = 256,
    packed: bool = True,
    seed: int | None = None,
) -> tf.data.Dataset:
    """Batches of `(inputs, labels)` that hold every pair once, in a new order at each pass.

    Args:
        pairs: `(source, target)` strings. They are read once, and their ids are kept on disk.
        tokenizer: For the sources and, without `target_tokenizer`, for the targets.
        batch_tokens: The places for ids on each side of a batch.
        max_length: Pairs with more ids than this on a side are left out, with a warning.
        packed: Put several pairs in a row; `inputs` is then a dict of ids, segments and positions,
            which `Transformer` takes. Otherwise a row holds one pair, batches are bucketed by
            length, and `inputs` is `(source_ids, target_ids)`, which every model takes.
        seed: Fixes the orders. So does `keras.utils.set_random_seed`.
    """
    tokenizers = tokenizer, target_tokenizer or tokenizer
    shards = Shards(pairs, tokenizers, packed=packed, max_length=max_length)
    if shards.too_long:
        message = f"Left out {shards.too_long:,} pairs of over `max_length` ({max_length}) ids."
        warnings.warn(message, stacklevel=2)
    batches = Batches(shards, batch_tokens, seed=random.getrandbits(32) if seed is None else seed)
    return batches.as_dataset(itertools.count(), range(len(batches)))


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
        example = self._batch(*self._source.padding(2, 2))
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
        return self._batch(ids[:, 0], ids[:, 1])

    def _batch(self, source_ids: np.ndarray, labels: np.ndarray) -> Batch:
        source_tokenizer, tokenizer = self._source.tokenizers
        target_segments, target_positions = _locate(labels, tokenizer)
        # The decoder reads each label one step after it predicts it.
        target_ids = np.where(target_positions == 0, tokenizer.start_id, np.roll(labels, 1, axis=1))
        target_ids = np.where(target_segments > 0, target_ids, tokenizer.pad_id).astype(np.int32)
        if not self._source.packed:
            return (source_ids, target_ids), labels
        source_segments, source_positions = _locate(source_ids, source_tokenizer)
        return {
            "source_ids": source_ids,
            "source_segments": source_segments,
            "source_positions": source_positions,
            "target_ids": target_ids,
            "target_segments": target_segments,
            "target_positions": target_positions,
        }, labels


def _locate(ids: np.ndarray, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Each token's sentence, from 1, and its position in it, from 0. Padding gets 0 for both."""
    starts = np.roll(ids == tokenizer.end_id, 1, axis=1)
    starts[:, 0] = True
    index, real = np.arange(ids.shape[1]), ids != tokenizer.pad_id
    positions = index - np.maximum.accumulate(index * starts, axis=1)
    return (starts.cumsum(axis=1) * real).astype(np.int32), (positions * real).astype(np.int32)
