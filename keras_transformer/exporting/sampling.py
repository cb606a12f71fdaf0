"""Sampling inside the graph: a text and a seed give the same sample in any batch."""

from typing import NamedTuple, Self

import tensorflow as tf

from keras_transformer.generation.options import SamplingOptions
from keras_transformer.generation.sampling import Sampling
from keras_transformer.support.hashing import mix


class Draws(NamedTuple):
    """Whether a request samples, and if so how, with a value for each text."""

    on: tf.Tensor
    temperature: tf.Tensor
    top_k: tf.Tensor
    top_p: tf.Tensor
    seed: tf.Tensor

    @classmethod
    def of(cls, options: SamplingOptions) -> Self:
        return cls(
            tf.constant(True), options.temperature, options.top_k, options.top_p, options.seed
        )

    @classmethod
    def none(cls) -> Self:
        floats, ints = tf.zeros([0]), tf.zeros([0], tf.int32)
        return cls(tf.constant(False), floats, ints, floats, ints)

    def sampling(self, texts: tf.Tensor, keys: tf.Tensor) -> Sampling:
        """For rows that belong to these `texts`. Rows with different `keys` draw independently."""
        temperature, top_k, top_p, seed = (tf.gather(values, texts) for values in self[1:])
        return Sampling(temperature, top_k, top_p, tf.bitwise.bitwise_xor(mix(seed), keys))


def text_keys(texts: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.to_hash_bucket_fast(texts, 2**31 - 1), tf.int32)
