"""`beam_search`: the search, called on ids."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.generation import inputs as reading
from keras_transformer.generation.inputs import Auto, whole_number
from keras_transformer.generation.memo import memoized
from keras_transformer.generation.options import SearchOptions
from keras_transformer.generation.search import Limits, default_length_cap, search
from keras_transformer.layers.kernels.attention import MOST_SCORES, whole_matrices
from keras_transformer.models.adapters.special_ids import NO_ID, SpecialId
from keras_transformer.models.decodable import Decodable


def beam_search(
    model: Any,
    source_ids: Any,
    *,
    beam_size: int = SearchOptions.beam_size,
    length_penalty: float = SearchOptions.length_penalty,
    max_length: int | None = None,
    start_id: int | Auto = "auto",
    end_id: int | Auto = "auto",
    pad_id: int | Auto | None = "auto",
) -> tuple[tf.Tensor, tf.Tensor]:
    """The best translation of each source.

    Args:
        model: Any Keras model from `(source, target_ids)` to logits or probabilities, or any
            object that is a `models.protocol.Decodable`.
        source_ids: `(B, S)` padded ids, or lists of ids such as `Tokenizer.encode` returns. For a
            model that reads floats, a batch of its features.
        beam_size: How many hypotheses to keep. With 1, this is greedy decoding.
        length_penalty: `alpha` in the score, `log P / ((5 + length) / 6)^alpha`.
        max_length: The most ids to produce. By default, twice the source's length plus 10.
            Features have no default.
        start_id, end_id, pad_id: For a model that has none of its own. By default 2, 3 and 0.

    Returns:
        Ids `(B, T)`, each row closed by the end id (unless it reached `max_length`) and then
        padded, and their scores `(B,)`. A model with no pad id repeats the end id.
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

    in_graph = tf.is_tensor(source_ids) and not tf.executing_eagerly()
    if in_graph:  # no value can be read there, so ones of the same shape stand in
        source = source_ids.to_tensor() if isinstance(source_ids, tf.RaggedTensor) else source_ids
        source_ids = np.ones([1, *(size or 1 for size in source.shape[1:])])
    rows = reading.read_rows("source_ids", source_ids)
    searched = _searchable(model, rows, pad_id=pad_id, start_id=start_id, end_id=end_id)
    options = beam_size, float(length_penalty), cap

    places, results = reading.batches(rows, searched), []
    for batch in places:
        array, are_ids = reading.read_source("source_ids", [rows[i] for i in batch], searched)
        if not are_ids and not cap:
            raise ValueError("Features do not tell how long the output may be. Give `max_length`.")
        x = source if in_graph else tf.constant(array)
        x = tf.cast(x, tf.int32) if are_ids else x
        results.append(_traced(model, searched, x, are_ids)(x, *map(tf.constant, options)))
    if len(results) == 1:
        return results[0]
    filler = searched.end_id if searched.pad_id == NO_ID else searched.pad_id
    ids, scores = (
        reading.in_order([*map(np.array, x)], places, filler) for x in zip(*results, strict=True)
    )
    return tf.constant(ids), tf.constant(scores)


def _searchable(model: Any, rows: reading.Rows, **ids: SpecialId) -> Decodable:
    with tf.init_scope():
        searched = reading.adapted(model, rows, **ids)
    if not searched.has_source:
        raise ValueError("This is a language model, which reads no source. Use `generate`.")
    reading.require_own_ids(searched, **ids)
    return searched


def _traced(model: Any, searched: Decodable, source: tf.Tensor, are_ids: bool) -> Any:
    short = source.shape[1] is not None and source.shape[1] ** 2 <= MOST_SCORES
    function: Callable[..., Any] = functools.partial(_best, searched, are_ids)
    if short and are_ids:
        function = whole_matrices()(function)
    if not tf.config.get_visible_devices("GPU"):
        # Traced like this, the loop stays a function, whose ops TensorFlow does not hand to oneDNN.
        # That would keep a plan for each step's shapes, and memory would grow with the square.
        function = tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")(function)
    return memoized(
        model,
        ("beam_search", id(searched), are_ids, short),
        lambda: tf.function(function, reduce_retracing=True, autograph=False),
    )


def _best(
    model: Decodable,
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
    ids = ids[:, 0, :longest]
    return tf.where(ids == NO_ID, model.end_id, ids), scores[:, 0]
