"""From cross-attention between pieces to an alignment between words."""

import tensorflow as tf

from keras_transformer.text.tokenizer import Tokenizer


def align_words(
    layers: list[tf.Tensor],
    texts: tuple[tf.Tensor, tf.Tensor],
    tokenizers: tuple[Tokenizer, Tokenizer],
) -> tf.Tensor:
    """For each target word, the source word that it attends to most: `(B, words)`, padded with -1.

    `layers` holds each layer's `(B, H, T, S)` weights. Words are separated by spaces.
    """
    weights = tf.cast(tf.reduce_mean(tf.stack(layers), axis=[0, 2]), tf.float32)  # (B, T, S)
    task = tf.size(tokenizers[0].tokenize(tf.constant([tokenizers[0].task_prefix])).flat_values)
    source = _membership(texts[0], tokenizers[0], tf.shape(weights)[2], skip=task)
    target = _membership(texts[1], tokenizers[1], tf.shape(weights)[1], skip=0)
    between_words = tf.matmul(target, weights, transpose_a=True) @ source
    # Place 0 wins only where there is nothing to align: no such word, or no source words.
    return tf.argmax(tf.pad(between_words, [[0, 0], [0, 0], [1, 0]]), 2, tf.int32) - 1


def _membership(
    texts: tf.Tensor, tokenizer: Tokenizer, length: tf.Tensor, skip: tf.Tensor | int
) -> tf.Tensor:
    """`(B, length, words)`: 1 where a piece belongs to a word. The first `skip` belong to none."""
    words = tf.strings.split(texts)
    pieces = tokenizer.tokenize(words.flat_values).row_lengths()  # no piece spans two words
    pieces = tf.cast(words.with_flat_values(pieces).to_tensor(), tf.int32)
    ends = skip + tf.cumsum(pieces, axis=1)[:, None, :]
    place = tf.range(length)[:, None]
    return tf.cast((place >= ends - pieces[:, None, :]) & (place < ends), tf.float32)
