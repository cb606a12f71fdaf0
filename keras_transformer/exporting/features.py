"""The graph of a model from floats to text, such as one that reads images or sound."""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer._common import Shape
from keras_transformer.exporting.contents import Kind
from keras_transformer.exporting.graph import TextGraph
from keras_transformer.exporting.guards import checked
from keras_transformer.exporting.sentence_model import SentenceModel
from keras_transformer.exporting.signatures import MAX_OUTPUT_IDS, UNSIZED_OUTPUT_IDS
from keras_transformer.models import protocol
from keras_transformer.models.adapters.presenting import TranslationAdapter
from keras_transformer.text.answers import Found, Sentences, Translate, combine
from keras_transformer.text.tokenizer import Tokenizer

MAX_FEATURE_ROWS = 8192  # attention's work grows with the square of this
_EXAMPLE_SIZE = 32  # of a free axis: enough for a few strides


class FeatureGraph(TextGraph):
    """The signatures that search, with `features` in place of `text`."""

    kind: Kind = "model of features"

    def __init__(self, model: Any, tokenizer: Tokenizer) -> None:
        self.model, self.prose, self._shape = model, False, _source_shape(model)
        self.sentences = _FeatureModel(model, tokenizer, tokenizer, None)
        self.prepared = self.sentences.prepared
        spec = tf.TensorSpec([None, *self._shape], tf.float32, "features")
        self.signatures = self.searching_signatures(spec)

    @property
    def has_attention(self) -> bool:
        return False

    def example(self) -> np.ndarray:
        free = min(_EXAMPLE_SIZE, protocol.max_source_length(self.model) or _EXAMPLE_SIZE)
        return np.ones([1, *(size or free for size in self._shape)], "float32")

    def answer(self, text: tf.Tensor, prefix: tf.Tensor, translate: Translate) -> Found:
        rows = tf.range(tf.shape(text)[0])
        return Found(*combine(translate(Sentences(text, prefix, None, rows)), rows, tf.size(rows)))


class _FeatureModel(SentenceModel):
    """Its sources reach the model as they are."""

    tracing = contextlib.nullcontext

    def source_ids(self, name: str, sentences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        count, length = tf.shape(sentences)[0], tf.shape(sentences)[1]
        finite = tf.math.is_finite(sentences)
        features = checked(sentences, finite, "`features` holds NaN or infinity.")
        if sentences.shape[1] is None:
            limit = protocol.max_source_length(self.model) or MAX_FEATURE_ROWS
            message = f"`features` must have from 1 to {limit} rows for each example."
            features = checked(features, (count == 0) | ((length > 0) & (length <= limit)), message)
        return features, tf.fill([count], tf.minimum(length, MAX_FEATURE_ROWS))

    def source_rows(self, ids: tf.Tensor, lengths: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(ids, rows)

    def keys(self, sources: tf.Tensor) -> tf.Tensor:
        """A sum of the bits, which padding does not change."""
        return tf.reduce_sum(tf.bitcast(sources, tf.int32), list(range(1, sources.shape.rank)))

    def default_caps(self, source_lengths: tf.Tensor) -> tf.Tensor:
        recorded = self.target.facts.longest_output
        cap = min(recorded + 10, MAX_OUTPUT_IDS) if recorded else UNSIZED_OUTPUT_IDS
        return tf.fill(tf.shape(source_lengths), cap)

    def horizons(self, source_lengths: tf.Tensor) -> tf.Tensor:
        return tf.fill(tf.shape(source_lengths), self.target.facts.usual_length or _EXAMPLE_SIZE)


def _source_shape(model: Any) -> Shape:
    """Of one example. A subclass only remembers its first call, so try it on a longer source."""
    if not isinstance(model, TranslationAdapter):
        return None, model.source_dim
    length, *rest = model.source_shape
    if length and rest:
        longer = np.ones([1, 2 * length, *(size or _EXAMPLE_SIZE for size in rest)], "float32")
        with contextlib.suppress(Exception):  # each layer refuses in a way of its own
            model((tf.constant(longer), tf.constant([[model.start_id]])))
            return None, *rest
    return model.source_shape
