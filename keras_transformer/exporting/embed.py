"""The task of a sentence encoder: from a text to a vector."""

import keras
import tensorflow as tf

from keras_transformer.exporting.contents import Head
from keras_transformer.exporting.reading import Outputs, Reading
from keras_transformer.exporting.signatures import traced
from keras_transformer.tokenizers.tokenizer import Tokenizer


class Embedding(Reading):
    kind = "sentence encoder"

    def __init__(self, model: keras.Model, tokenizer: Tokenizer, head: Head) -> None:
        super().__init__(model, tokenizer, head)
        self.signatures = traced({"serving_default": self._embed})

    def _embed(self, text: tf.Tensor) -> Outputs:
        ids, truncated = self.starts_of(text)
        return {"embedding": self.for_each_text(ids), "truncated": truncated}
