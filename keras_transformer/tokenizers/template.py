"""The special ids that stand round a text, or round a pair of texts."""

import numbers
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.support.vectors import ranges

FIRST, SECOND = -1, -2  # the places of the two texts


class Template(NamedTuple):
    single: tuple[int, ...]
    pair: tuple[int, ...]
    second_type: int | None = None  # the place in `pair` from which BERT's token type is 1

    @classmethod
    def ending_in(cls, end_id: int | None) -> "Template":
        end = () if end_id is None else (end_id,)
        return cls((FIRST, *end), (FIRST, *end, SECOND, *end))

    @property
    def before(self) -> tuple[int, ...]:
        return self.single[: self.single.index(FIRST)]

    def fill(self, texts: list[tf.RaggedTensor], max_length: int | None = None) -> tf.RaggedTensor:
        """From the ids of one text for each row, or of two. Offsets do as well, and get zeros."""
        items = self.single if len(texts) == 1 else self.pair
        counts = [tf.cast(text.row_lengths(), tf.int32) for text in texts]
        if max_length is not None:
            if not isinstance(max_length, numbers.Integral):
                raise InputError(f"`max_length` must be a whole number, but is {max_length!r}.")
            if (room := int(max_length) - (len(items) - len(texts))) < len(texts):
                raise InputError(
                    f"`max_length` must be at least {len(items)}, but is {max_length}."
                )
            counts = _shortened(counts, room)
        ones, are_ids = tf.ones_like(counts[0]), texts[0].values.shape.rank == 1
        sizes = tf.stack([ones if item >= 0 else counts[-1 - item] for item in items], axis=1)
        starts = tf.reshape(tf.cumsum(tf.reshape(sizes, [-1]), exclusive=True), tf.shape(sizes))

        places, values = [], []
        for column, item in enumerate(items):
            if item < 0:
                text = texts[-1 - item]
                kept = ranges(tf.cast(text.row_splits[:-1], tf.int32), sizes[:, column])
                places.append(ranges(starts[:, column], sizes[:, column]))
                values.append(tf.gather(text.values, kept))
            elif are_ids:
                places.append(starts[:, column])
                values.append(ones * item)
        shape = [tf.reduce_sum(sizes), *texts[0].values.shape[1:]]
        flat = tf.scatter_nd(tf.concat(places, 0)[:, None], tf.concat(values, 0), shape)
        lengths = tf.cast(tf.reduce_sum(sizes, axis=1), tf.int64)
        return tf.RaggedTensor.from_row_lengths(flat, lengths, validate=False)


def _shortened(counts: list[tf.Tensor], room: int) -> list[tf.Tensor]:
    """The longer of two texts loses its end first."""
    if len(counts) == 1:
        return [tf.minimum(counts[0], room)]
    first, second = counts
    shorter = tf.minimum(tf.minimum(first, second), room // 2)
    longer = tf.minimum(tf.maximum(first, second), room - shorter)
    return [tf.where(first > second, longer, shorter), tf.where(first > second, shorter, longer)]
