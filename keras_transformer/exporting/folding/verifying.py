"""Comparing a folded model with the model itself, before an export relies on it."""

from typing import Any

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.exporting.folding.models import fold, with_kernels
from keras_transformer.models.adapters.probing import agree
from keras_transformer.models.protocol import Live, max_positions, max_source_length, output_weights

_LENGTH = 4


def require_same_logits(model: Any) -> None:
    """That a few folded steps give the logits of the model's own `call`."""
    if not (kernels := fold(model)):
        return
    folded, size = with_kernels(model, kernels), model.target_vocabulary_size
    ids = [id_ for id_ in range(min(size or 5, 5)) if id_ != model.pad_id] * _LENGTH
    target = tf.constant([[model.start_id, *ids]])[:, : min(_LENGTH, max_positions(model) or 9)]
    source = tf.constant([ids[: min(_LENGTH, max_source_length(model) or _LENGTH)]])
    weights = output_weights(model)
    memory, live = folded.encode(source), Live(tf.constant([0]), tf.constant([[0]]))
    state, steps = folded.initial_state(memory, 1), []
    for position, last in enumerate(tf.unstack(target, axis=1)):
        logits, state = folded.decode_live(
            last, tf.constant(position), memory, state, live, weights
        )
        steps.append(logits)
    if not agree(tf.stack(steps, axis=1), model((source, target)), getattr(model, "model", model)):
        raise InputError(
            "An export would not give this model's own results, since a part of it has been "
            "changed after it was built. Build the model with the options that it should have."
        )
