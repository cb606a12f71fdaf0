"""Cached beam search. It knows a model by three methods only: see `TranslationModel`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer._common import check_positive
from keras_transformer.decoding.candidates import best_candidates

# Takes rows in the batch, ids from the start id on, and log-probabilities; rules some of those out.
Constraint = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


class Scored(NamedTuple):
    """The ids to score, which may be a shortlist, and `model.output_weights` for them."""

    ids: tf.Tensor
    output_weights: tuple[tf.Tensor, ...]


class Results(NamedTuple):
    """Each sentence's `N` best hypotheses, best first. Places not filled score minus infinity."""

    ids: tf.Tensor  # (B, N, T); the end id, unless the length cap came first, then padding
    scores: tf.Tensor  # (B, N)


class _Sentences(NamedTuple):
    """The `A` sentences that are still being searched."""

    rows: tf.Tensor  # (A,) their places in the batch
    unused_beams: tf.Tensor  # (A, K) minus infinity beyond a sentence's own beam size
    caps: tf.Tensor  # (A, 1)
    penalties_at_cap: tf.Tensor  # (A,)
    memory: Any


class _Beams(NamedTuple):
    ids: tf.Tensor  # (A, K, position + 1), from the start id on
    log_probs: tf.Tensor  # (A, K)
    state: Any  # A * K rows


def beam_search(
    model: Any,
    source_ids: Any,
    *,
    beam_size: int = 4,
    length_penalty: float = 0.6,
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
    ids, scores = search(model, source_ids, tf.fill(batch, beam_size), tf.fill(batch, alpha), caps)
    longest = tf.reduce_max(tf.math.count_nonzero(ids != model.pad_id, -1, dtype=tf.int32))
    return ids[:, 0, :longest], scores[:, 0]


def default_length_cap(model: Any, source_ids: tf.Tensor) -> tf.Tensor:
    return 2 * tf.math.count_nonzero(source_ids != model.pad_id, axis=1, dtype=tf.int32) + 10


def search(
    model: Any,
    source_ids: tf.Tensor,
    beam_sizes: tf.Tensor,
    length_penalties: tf.Tensor,
    length_caps: tf.Tensor,
    *,
    num_results: tf.Tensor | int = 1,
    scored: Scored | None = None,
    constraint: Constraint | None = None,
) -> Results:
    """Search every sentence with its own beam size, penalty and cap, each given as `(B,)`.

    Each step keeps the `K` likeliest extensions of a sentence's hypotheses. Those that end become
    results. A sentence leaves the batch when no hypothesis could still outscore its results, so
    nothing that it returns depends on the other sentences.
    """
    if limit := getattr(model, "max_positions", None):
        length_caps = tf.minimum(length_caps, limit)
    if scored is None and hasattr(model, "output_weights"):
        weights = model.output_weights()
        scored = Scored(tf.range(weights[0].shape[1]), weights)
    restriction = {} if scored is None else {"output_weights": scored.output_weights}
    forbidden = None if scored is None else _forbidden(model, scored.ids)
    batch, widest = tf.shape(source_ids)[0], tf.reduce_max(beam_sizes)

    def step(
        position: tf.Tensor, sentences: _Sentences, beams: _Beams, results: Results
    ) -> tuple[Any, ...]:
        length = position + 1
        logits, state = model.decode_step(
            beams.ids[:, :, -1], position, sentences.memory, beams.state, **restriction
        )
        vocabulary = tf.range(tf.shape(logits)[2]) if scored is None else scored.ids
        bias = (_forbidden(model, vocabulary) if forbidden is None else forbidden)[
            tf.minimum(position, 1)
        ]
        following = tf.nn.bias_add(
            tf.nn.log_softmax(tf.cast(logits, tf.float32)), bias
        )  # (A, K, V)
        if constraint is not None:
            following = constraint(sentences.rows, beams.ids, following)

        log_probs, parents, choices = best_candidates(beams.log_probs, following, widest)  # (A, K)
        log_probs += sentences.unused_beams[:, : tf.shape(log_probs)[1]]
        tokens = tf.gather(vocabulary, choices)
        ids = tf.concat(
            [tf.gather(tf.reshape(beams.ids, [-1, length]), parents), tokens[..., None]], 2
        )
        ended = (tokens == model.end_id) | (sentences.caps <= length)

        def with_ended() -> tuple[Results, tf.Tensor]:
            penalties = _penalty(length, tf.gather(length_penalties, sentences.rows))[:, None]
            new = Results(ids[:, :, 1:], log_probs / penalties + _rule_out(~ended))
            return _merge(results, sentences.rows, new, model.pad_id), log_probs + _rule_out(ended)

        results, log_probs = tf.cond(tf.reduce_any(ended), with_ended, lambda: (results, log_probs))

        # Log-probabilities only fall, so no hypothesis scores better than it would at the cap.
        best_possible = tf.reduce_max(log_probs, axis=1) / sentences.penalties_at_cap
        going = best_possible > tf.gather(results.scores[:, -1], sentences.rows)
        everyone = sentences, ids, log_probs, parents
        sentences, ids, log_probs, parents = tf.cond(
            tf.reduce_all(going), lambda: everyone, lambda: _gather(everyone, tf.where(going)[:, 0])
        )
        return (
            length,
            sentences,
            _Beams(ids, log_probs, _gather(state, tf.reshape(parents, [-1]))),
            results,
        )

    sentences = _Sentences(
        rows=tf.range(batch),
        unused_beams=_rule_out(tf.range(widest) >= beam_sizes[:, None]),
        caps=length_caps[:, None],
        penalties_at_cap=_penalty(length_caps, length_penalties),
        memory=model.encode(source_ids),
    )
    # All beams start equal, so the first step needs only one.
    state = model.initial_state(sentences.memory, 1)
    beams = _Beams(tf.fill([batch, 1, 1], model.start_id), tf.zeros([batch, 1]), state)
    results = Results(
        tf.fill([batch, num_results, tf.reduce_max(length_caps)], model.pad_id),
        tf.fill([batch, num_results], -math.inf),
    )
    any_ids, any_scores = tf.TensorShape([None] * 3), tf.TensorShape([None] * 2)
    shapes = (
        tf.TensorShape([]),
        tf.nest.map_structure(_loop_shape, sentences),
        _Beams(any_ids, any_scores, tf.nest.map_structure(_loop_shape, state)),
        Results(any_ids, any_scores),
    )
    return tf.while_loop(
        lambda position, sentences, beams, results: tf.size(sentences.rows) > 0,
        step,
        (0, sentences, beams, results),
        shape_invariants=shapes,
        parallel_iterations=1,
    )[-1]


def _penalty(length: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    """The length penalty of Wu et al. (2016), which the paper uses."""
    return ((5 + tf.cast(length, tf.float32)) / 6) ** alpha


def _forbidden(model: Any, vocabulary: tf.Tensor) -> tf.Tensor:
    """`(2, V)`: rules out padding and the start id and, in the first step's row, the end id too."""
    special = (vocabulary == model.pad_id) | (vocabulary == model.start_id)
    end = vocabulary == model.end_id
    return _rule_out(tf.stack([special | end, special & ~end]))


def _rule_out(forbidden: tf.Tensor) -> tf.Tensor:
    return tf.where(forbidden, -math.inf, 0.0)


def _merge(results: Results, sentences: tf.Tensor, new: Results, pad_id: int) -> Results:
    """Keep, for each of `sentences`, the best of its results so far and the new ones."""
    old = _gather(results, sentences)
    room = tf.shape(old.ids)[2] - tf.shape(new.ids)[2]
    new_ids = tf.pad(new.ids, [[0, 0], [0, 0], [0, room]], constant_values=pad_id)
    scores, best = tf.math.top_k(tf.concat([old.scores, new.scores], 1), tf.shape(old.scores)[1])
    ids = tf.gather(tf.concat([old.ids, new_ids], 1), best, batch_dims=1)
    return Results(
        tf.tensor_scatter_nd_update(results.ids, sentences[:, None], ids),
        tf.tensor_scatter_nd_update(results.scores, sentences[:, None], scores),
    )


def _gather(nest: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), nest)


def _loop_shape(tensor: tf.Tensor) -> tf.TensorShape:
    """The batch shrinks, and an axis that starts empty, as a cache's does, grows."""
    return tf.TensorShape([None, *(size or None for size in tensor.shape[1:])])
