"""One layer of width 256 on one sequence: the forward and the backward pass, in a graph."""

import keras
import protocol
import tensorflow as tf

from keras_transformer.layers import MultiHeadAttention

WIDTH, HEADS, WINDOW = 256, 4, 64
job = protocol.job()
layer = {
    "self-attention": lambda: MultiHeadAttention(HEADS),
    "causal": lambda: MultiHeadAttention(HEADS),
    "Keras's causal": lambda: keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS),
    "restricted": lambda: MultiHeadAttention(HEADS, sliding_window=WINDOW),
    "Keras's restricted": lambda: keras.layers.MultiHeadAttention(
        HEADS, WIDTH // HEADS, sliding_window=WINDOW
    ),
    "recurrent": lambda: keras.layers.GRU(WIDTH, return_sequences=True),
    "convolutional": lambda: keras.layers.Conv1D(WIDTH, 3, padding="same"),
}[job["kind"]]()
causal = job["kind"].endswith("causal")


@tf.function(input_signature=[tf.TensorSpec([1, None, WIDTH])])
def both_passes(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, x, use_causal_mask=causal) if hasattr(layer, "num_heads") else layer(x)
        loss = tf.reduce_sum(y * y)
    return tape.gradient(loss, [x, *(weight.value for weight in layer.trainable_weights)])


def run(length):
    """The bytes that the process's peak has grown by, since before it met a long input."""
    both_passes(inputs[length])[0].numpy()
    return protocol.peak_bytes() - at_rest


inputs = {length: tf.random.normal((1, length, WIDTH)) for length in job["lengths"]}
both_passes(tf.ones((1, 2, WIDTH)))
at_rest = protocol.peak_bytes()
protocol.serve(**{str(length): lambda length=length: run(length) for length in inputs})
