"""The task of turning floats into text, as a model does that reads images or sound."""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.exporting import checks
from keras_transformer.exporting.guards import checked
from keras_transformer.exporting.sentence_model import SentenceModel
from keras_transformer.exporting.signatures import MAX_OUTPUT_IDS, UNSIZED_OUTPUT_IDS
from keras_transformer.exporting.task import Decoding
from keras_transformer.exporting.translate import Translating
from keras_transformer.models.adapters import Adapter
from keras_transformer.models.decodable import Decodable
from keras_transformer.prose.answers import Found, Sentences, Translate, combine
from keras_transformer.support.common import Shape
from keras_transformer.tokenizers.tokenizer import Tokenizer

MAX_FEATURE_ROWS = 8192  # attention's work grows with the square of this
_EXAMPLE_SIZE = 32  # of a free axis: enough for a few strides


class TranslatingFeatures(Translating):
    """The signatures that search, with `features` in place of `text`."""

    kind = "model of features"

    def __init__(self, model: Decodable, tokenizer: Tokenizer) -> None:
        checks.require_translators_tokenizers(model, tokenizer, None)
        Decoding.__init__(self, model)
        self._shape = _source_shape(model)
        self.sentences = _FeatureModel(self.backbone, tokenizer, tokenizer, None)
        spec = tf.TensorSpec([None, *self._shape], tf.float32, "features")
        self.signatures = self.searching_signatures(spec)

    @property
    def has_attention(self) -> bool:  # type: ignore[override]
        return False

    def warmup_requests(self) -> dict[str, dict[str, Any]]:
        free = min(_EXAMPLE_SIZE, self.model.max_source_length or _EXAMPLE_SIZE)
        features = np.ones([1, *(size or free for size in self._shape)], "float32")
        return {
            name: {key: x for key, x in inputs.items() if key != "text"} | {"features": features}
            for name, inputs in super().warmup_requests().items()
        }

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
            limit = self.model.max_source_length or MAX_FEATURE_ROWS
            message = f"`features` must have from 1 to {limit} rows for each example."
            features = checked(features, (count == 0) | ((length > 0) & (length <= limit)), message)
        return features, tf.fill([count], tf.minimum(length, MAX_FEATURE_ROWS))

    def source_rows(self, ids: tf.Tensor, lengths: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(ids, rows)

    def keys(self, sources: tf.Tensor) -> tf.Tensor:
        """A sum of the bits, which padding does not change."""
        return tf.reduce_sum(tf.bitcast(sources, tf.int32), list(range(1, sources.shape.rank)))

    def default_caps(self, source_lengths: tf.Tensor) -> tf.Tensor:
        recorded = self.target.metadata.longest_output
        cap = min(recorded + 10, MAX_OUTPUT_IDS) if recorded else UNSIZED_OUTPUT_IDS
        return tf.fill(tf.shape(source_lengths), cap)

    def horizons(self, source_lengths: tf.Tensor) -> tf.Tensor:
        return tf.fill(tf.shape(source_lengths), self.target.metadata.usual_length or _EXAMPLE_SIZE)


def _source_shape(model: Decodable) -> Shape:
    """Of one example. A subclass only remembers its first call, so try it on a longer source."""
    if not isinstance(model, Adapter):
        return None, model.source_dim
    length, *rest = model.source_shape
    if length and rest:
        longer = np.ones([1, 2 * length, *(size or _EXAMPLE_SIZE for size in rest)], "float32")
        with contextlib.suppress(Exception):  # each layer refuses in a way of its own
            model((tf.constant(longer), tf.constant([[model.start_id]])))
            return None, *rest
    return model.source_shape
