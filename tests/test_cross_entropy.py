"""TensorFlow's graphs take cheaper ways, which must give the definition's values and slopes."""

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.losses.cross_entropy import cross_entropy
from tests.helpers import close, normal, softmax

LABELS, WEIGHTS = np.array([4, 0, 4]), np.array([1.0, -2.0, 0.5], "float32")


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(
    ("smoothing", "ruled_out"), [(0, None), (0, -np.inf), (0.2, None), (0.2, -np.inf)]
)
def test_the_slope_is_the_softmax_less_the_smoothed_target(jit_compile, smoothing, ruled_out):
    @tf.function(jit_compile=jit_compile, input_signature=[tf.TensorSpec((None, 5))])
    def measure(logits):
        losses = cross_entropy(LABELS, logits, smoothing)
        return losses, tf.gradients(losses * WEIGHTS, logits)[0]

    logits, possible = normal(3, 5), np.ones((3, 5))
    if ruled_out:
        logits[:2, 1], possible[:2, 1] = ruled_out, 0
    target = (1 - smoothing) * np.eye(5)[LABELS] + smoothing * possible / possible.sum(1)[:, None]
    losses, slopes = measure(logits)
    close(losses, -(target * np.log(softmax(logits) + 1e-30)).sum(1))
    close(slopes, (softmax(logits) - target) * WEIGHTS[:, None])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_second_derivative_is_the_softmaxs(jit_compile):
    def curvature(logits):
        with tf.GradientTape() as outer:
            outer.watch(logits)
            with tf.GradientTape() as inner:
                inner.watch(logits)
                losses = cross_entropy(LABELS, logits, 0.2)
            first = inner.gradient(losses, logits)[:, 0]
        return outer.gradient(first, logits)

    shares = softmax(normal(3, 5))
    close(
        tf.function(curvature, jit_compile=jit_compile)(tf.constant(normal(3, 5))),
        shares[:, :1] * (np.eye(5)[0] - shares),
    )
