"""The task of a classifier: from a text, or a pair of texts, to a label."""

import keras
import tensorflow as tf

from keras_transformer.exporting.contents import Head
from keras_transformer.exporting.guards import checked
from keras_transformer.exporting.heads import probabilities
from keras_transformer.exporting.reading import Outputs, Reading
from keras_transformer.exporting.signatures import traced
from keras_transformer.tokenizers.tokenizer import Tokenizer

_IDS = tf.RaggedTensorSpec([None, None], tf.int32)


class Classifying(Reading):
    kind = "classifier"

    def __init__(self, model: keras.Model, tokenizer: Tokenizer, head: Head) -> None:
        super().__init__(model, tokenizer, head)
        self._answer = tf.function(self._classify, [_IDS], autograph=False)  # traced once for both
        self.signatures = traced({"serving_default": self._single, "classify_pair": self._pair})

    def _single(self, text: tf.Tensor) -> Outputs:
        ids, truncated = self.starts_of(text)
        return dict(self._answer(ids), truncated=truncated)

    def _pair(self, text: tf.Tensor, pair: tf.Tensor) -> Outputs:
        message = "`pair` must hold one text for each `text`."
        ids, truncated = self.starts_of(
            text, checked(pair, tf.size(pair) == tf.size(text), message)
        )
        return dict(self._answer(ids), truncated=truncated)

    def _classify(self, ids: tf.RaggedTensor) -> Outputs:
        shares = probabilities(self.for_each_text(ids), self.head)
        return {
            "label": tf.gather(self.head.labels, tf.argmax(shares, axis=1)),
            "score": tf.reduce_max(shares, axis=1),
            "probabilities": shares,
        }
