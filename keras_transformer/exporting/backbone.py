"""A model as every task's graph runs it: with its output layer and its folded kernels prepared."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.exporting import folding
from keras_transformer.exporting.folding.kernels import LayOut, in_strips, padded, whole
from keras_transformer.exporting.prepared import Prepared
from keras_transformer.layers.keras_support.signatures import is_ours
from keras_transformer.layers.kernels.stand_ins import standing_in
from keras_transformer.models.adapters.probing import agree
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.protocol import OutputWeights
from keras_transformer.support.common import Masking

CHANGED = (
    "An export would not give this model's own results, since a part of it has been changed after "
    "it was built. Build the model with the options that it should have."
)
_TRIAL_LENGTH = 4


class Backbone:
    """Any Keras model. `output_weights` gives a decoder's, and `lay_out` suits its usual batch."""

    def __init__(
        self,
        model: Any,
        output_weights: Callable[[], OutputWeights] = tuple,
        lay_out: LayOut = whole,
        keep: Callable[..., Any] = Prepared,
    ) -> None:
        self._model, self.folded = model, folding.foldable(model)
        self.prepared = keep(
            lambda: (output_weights(), [folding.fold(layer, lay_out) for layer in self.folded])
        )

    @contextmanager
    def running(self) -> Iterator[OutputWeights]:
        """Within this, the model computes with the prepared weights. Gives the output layer's."""
        weights, kernels = self.prepared.read()
        copies = {
            x: folding.with_kernels(x, own) for x, own in zip(self.folded, kernels, strict=True)
        }
        if is_ours(type(self._model)):  # even if it was stored, it reads nothing at padding
            for copy in copies.values():
                vars(copy)["masking"] = Masking.STRICT
        # Reading a variable costs as much as a small op, so read each once and not at every step.
        replaced = {id(weight) for layer in self.folded for weight in layer.weights}
        others = [
            (w, tf.convert_to_tensor(w)) for w in self._model.weights if id(w) not in replaced
        ]
        with keras.StatelessScope(others), standing_in(copies):
            yield weights


class DecodingBackbone(Backbone):
    def __init__(self, model: Decodable) -> None:
        super().__init__(
            model.model, model.output_weights, padded if model.has_source else in_strips
        )
        self.model = model

    def verify(self) -> None:
        """That a few steps, as an export takes them, give the logits of the model's own `call`."""
        model = self.model
        if not self.folded or model.source_dim is not None:
            return
        size = min(model.output_size or 5, model.vocabulary_size or 5, 5)
        ids = [id_ for id_ in range(size) if id_ != model.pad_id] * _TRIAL_LENGTH
        first = [model.start_id] if model.has_source else []
        target = tf.constant([first + ids])[:, : min(_TRIAL_LENGTH, model.max_positions or 9)]
        source = tf.constant([ids[: min(_TRIAL_LENGTH, model.max_source_length or _TRIAL_LENGTH)]])
        with self.running() as weights:
            memory = model.encode(source) if model.has_source else ()
            cache, steps = model.empty_cache(memory, 1, target.shape[1]), []
            for position, last in enumerate(tf.unstack(target, axis=1)):
                logits, cache = model.step(
                    last[:, None], tf.constant([position]), memory, cache, weights
                )
                steps.append(logits)
        expected = model((source, target) if model.has_source else target)
        if not agree(tf.stack(steps, axis=1), expected, model.model):
            raise InputError(CHANGED)
