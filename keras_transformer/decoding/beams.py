"""`beam_search`: the search, called on ids."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer._common import check_positive
from keras_transformer.decoding.options import SearchOptions
from keras_transformer.decoding.search import Limits, default_length_cap, search


def beam_search(
    model: Any,
    source_ids: Any,
    *,
    beam_size: int = SearchOptions.beam_size,
    length_penalty: float = SearchOptions.length_penalty,
    max_length: int | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The best translation of each row of ids.

    Args:
        model: A `Transformer`, a `RecurrentSeq2Seq`, or any object with their decoding methods.
        source_ids: `(B, S)` padded ids, or lists of ids such as `Tokenizer.encode` returns.
        beam_size: How many hypotheses to keep. With 1, this is greedy decoding.
        length_penalty: `alpha` in the score, `log P / ((5 + length) / 6)^alpha`.
        max_length: The most ids to produce. By default, twice the source's length plus 10.

    Returns:
        Ids `(B, T)`, each row closed by the end id (unless it reached `max_length`) and then
        padded, and their scores `(B,)`.
    """
    check_positive(beam_size=beam_size, max_length=max_length)
    if not length_penalty >= 0:
        raise ValueError(f"`length_penalty` must be at least 0, but is {length_penalty}.")
    if isinstance(source_ids, list | tuple):
        source_ids = keras.utils.pad_sequences(source_ids, padding="post", value=model.pad_id)
    source_ids = tf.cast(source_ids, tf.int32)
    if source_ids.shape.rank != 2 or 0 in source_ids.shape:
        raise ValueError(f"`source_ids` must be (batch, length), not {tuple(source_ids.shape)}.")
    options = (
        tf.constant(beam_size),
        tf.constant(float(length_penalty)),
        tf.constant(max_length or 0),
    )
    return _best(model, source_ids, *options)


@tf.function(reduce_retracing=True, autograph=False)
def _best(
    model: Any, source_ids: tf.Tensor, beam_size: tf.Tensor, alpha: tf.Tensor, max_length: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    batch = tf.shape(source_ids)[:1]
    caps = tf.where(max_length > 0, max_length, default_length_cap(model, source_ids))
    ids, scores = search(
        model, source_ids, Limits(tf.fill(batch, beam_size), tf.fill(batch, alpha), caps)
    )
    longest = tf.reduce_max(tf.math.count_nonzero(ids != model.pad_id, -1, dtype=tf.int32))
    return ids[:, 0, :longest], scores[:, 0]
