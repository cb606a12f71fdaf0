"""The training loss, arranged so that little has to touch the logits.

The logits `z = W x` are a step's largest tensor, and differentiating a loss on them passes over
them half a dozen times. But the gradient of cross-entropy is `softmax(z) - target`, and with the
softmax held still that is also the gradient of `x . (softmax(z) W - target W)`. This needs one
softmax and the usual three products; all else is on vectors of the model's width.
"""

import tensorflow as tf

from keras_transformer.layers import output
from keras_transformer.support.common import NEVER_BELOW
from keras_transformer.training.sampled_softmax import SoftmaxSample

_SMALLEST_PROBABILITY = 1e-37  # near the end of float32's range


def token_losses(
    outputs: tf.Tensor,
    output_layer: output.OutputLayer,
    labels: tf.Tensor,
    *,
    label_smoothing: float,
    consistency_weight: float = 0.0,
    sample: SoftmaxSample | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each token's smoothed cross-entropy, and the term to differentiate in its place.

    Args:
        outputs: The decoder's, `(N, D)`.
        output_layer: Its table is `W`, in float32.
        labels: `(N,)`.
        consistency_weight: The two halves of `outputs` are two passes over the same tokens. This
            adds the gradient of R-Drop's `KL(other pass || own pass)`, which is `own - other`.
        sample: Estimate both sums over the vocabulary, the softmax's and smoothing's, from these
            ids. Their errors then partly cancel.
    """
    rows, *bias = (tf.convert_to_tensor(x) for x in output_layer[:2] if x is not None)
    counts = tf.ones_like(rows[:, 0])  # of each id, in smoothing's mean
    if bias:  # it is one more column, whose input is always 1
        rows = tf.concat([rows, bias[0][:, None]], axis=1)
        outputs = tf.pad(outputs, [[0, 0], [0, 1]], constant_values=1)
        counts = tf.cast(bias[0] >= NEVER_BELOW, tf.float32)
    if sample is not None:
        rows, labels = tf.gather(rows, sample.ids), tf.gather(sample.places, labels)
        counts = tf.gather(counts, sample.ids) * sample.weights
    mean_row = tf.reduce_sum(rows * counts[:, None], axis=0) / tf.reduce_sum(counts)
    kernel, x = tf.cast(rows, outputs.dtype), tf.cast(outputs, tf.float32)

    logits = output.logits(outputs, (tf.transpose(kernel),))
    if logits.dtype == tf.float16:  # too narrow for a rare label's probability
        logits = tf.cast(logits, tf.float32)
    if sample is not None:
        logits += tf.cast(tf.math.log(sample.weights), logits.dtype)
    probabilities = tf.stop_gradient(tf.nn.softmax(logits))
    predicted = tf.cast(tf.cast(probabilities, kernel.dtype) @ kernel, tf.float32)  # (N, D)
    labelled = tf.gather(rows, labels)
    smoothing = label_smoothing * (labelled - mean_row)

    error = predicted - (labelled - smoothing)
    if consistency_weight:
        first, second = tf.split(predicted, 2)
        error += consistency_weight * tf.concat([first - second, second - first], axis=0)

    likelihood = tf.cast(tf.gather(probabilities, labels, batch_dims=1), tf.float32)
    surprise = -tf.math.log(likelihood + _SMALLEST_PROBABILITY)
    return surprise + tf.reduce_sum(x * smoothing, axis=1), tf.reduce_sum(x * error, axis=1)
