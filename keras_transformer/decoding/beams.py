"""`beam_search`: the search, called on ids."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.decoding.inputs import Auto, adapted, read_rows, read_source, whole_number
from keras_transformer.decoding.kept import kept
from keras_transformer.decoding.options import SearchOptions
from keras_transformer.decoding.search import Limits, default_length_cap, search
from keras_transformer.layers.kernels.attention import MOST_SCORES, whole_matrices
from keras_transformer.models.protocol import Searchable


def beam_search(
    model: Any,
    source_ids: Any,
    *,
    beam_size: int = SearchOptions.beam_size,
    length_penalty: float = SearchOptions.length_penalty,
    max_length: int | None = None,
    start_id: int | Auto = "auto",
    end_id: int | Auto = "auto",
) -> tuple[tf.Tensor, tf.Tensor]:
    """The best translation of each source.

    Args:
        model: Any Keras model from `(source, target_ids)` to logits or probabilities, or any
            object that is a `models.protocol.Searchable`.
        source_ids: `(B, S)` padded ids, or lists of ids such as `Tokenizer.encode` returns. For a
            model that reads floats, a batch of its features.
        beam_size: How many hypotheses to keep. With 1, this is greedy decoding.
        length_penalty: `alpha` in the score, `log P / ((5 + length) / 6)^alpha`.
        max_length: The most ids to produce. By default, twice the source's length plus 10.
            Features have no default.
        start_id, end_id: For a model that has none of its own. By default 2 and 3.

    Returns:
        Ids `(B, T)`, each row closed by the end id (unless it reached `max_length`) and then
        padded, and their scores `(B,)`.
    """
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ValueError(
            f"`beam_search` needs Keras's TensorFlow backend, but this is {backend}. Save the "
            "model and load it with KERAS_BACKEND=tensorflow, or use `generate(temperature=0)`."
        )
    beam_size = whole_number("beam_size", beam_size, 1)
    cap = 0 if max_length is None else whole_number("max_length", max_length, 1)
    if not length_penalty >= 0:
        raise ValueError(f"`length_penalty` must be at least 0, but is {length_penalty}.")

    searched, source, are_ids = _model_and_source(model, source_ids, start_id, end_id)
    if not are_ids and not cap:
        raise ValueError("Features do not tell how long the output may be. Give `max_length`.")
    short = source.shape[1] is not None and source.shape[1] ** 2 <= MOST_SCORES
    function: Callable[..., Any] = functools.partial(_best, searched, are_ids)
    if short and are_ids:
        function = whole_matrices()(function)
    best = kept(
        model,
        ("beam_search", searched.start_id, searched.end_id, are_ids, short),
        lambda: tf.function(function, reduce_retracing=True, autograph=False),
    )
    return best(source, *map(tf.constant, (beam_size, float(length_penalty), cap)))


def _model_and_source(
    model: Any, source: Any, start_id: int | Auto, end_id: int | Auto
) -> tuple[Searchable, tf.Tensor, bool]:
    """The model as a `Searchable`, the source as a tensor, and whether that holds ids."""
    in_graph = tf.is_tensor(source) and not tf.executing_eagerly()
    if in_graph:  # no value can be read there, so ones of the same shape stand in
        source = source.to_tensor() if isinstance(source, tf.RaggedTensor) else source
        shape = [size or 1 for size in source.shape[1:]]
    rows = [np.ones(shape)] if in_graph else read_rows("source_ids", source)
    with tf.init_scope():
        searched = adapted(model, rows, start_id, end_id)
    if not isinstance(searched, Searchable):
        raise ValueError("This is a language model, which reads no source. Use `generate`.")
    for name, given, own in (
        ("start_id", start_id, searched.start_id),
        ("end_id", end_id, searched.end_id),
    ):
        if given not in ("auto", own):
            raise ValueError(f"`{name}` is {given}, but the model has its own, {own}. Omit it.")
    array, are_ids = read_source("source_ids", rows, searched)
    source = source if in_graph else tf.constant(array)
    return searched, tf.cast(source, tf.int32) if are_ids else source, are_ids


def _best(
    model: Searchable,
    are_ids: bool,
    source: tf.Tensor,
    beam_size: tf.Tensor,
    alpha: tf.Tensor,
    cap: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    batch = tf.shape(source)[:1]
    caps = tf.fill(batch, cap)
    if are_ids:
        caps = tf.where(cap > 0, caps, default_length_cap(model, source))
    ids, scores = search(
        model, source, Limits(tf.fill(batch, beam_size), tf.fill(batch, alpha), caps)
    )
    longest = tf.reduce_max(tf.math.count_nonzero(ids != model.pad_id, -1, dtype=tf.int32))
    return ids[:, 0, :longest], scores[:, 0]
