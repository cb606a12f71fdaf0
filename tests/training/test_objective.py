import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.layers.output import OutputLayer
from keras_transformer.losses.cross_entropy import cross_entropy
from keras_transformer.support.common import RULED_OUT
from keras_transformer.training.objective import token_losses
from keras_transformer.training.sampled_softmax import SoftmaxSample
from tests.helpers import close, normal

LABELS = tf.constant([4, 9, 4] * 2)
SHARES = tf.constant([0.5, 0.2, 0.0] * 2)


def on_logits(outputs, rows, labels, *, label_smoothing, consistency_weight):
    """The same loss, written as in the papers."""
    logits = outputs @ tf.transpose(rows[0]) + sum(rows[1:])
    losses, own = cross_entropy(labels, logits, label_smoothing), tf.nn.log_softmax(logits)
    other = tf.stop_gradient(tf.roll(own, 3, axis=0))
    divergence = tf.reduce_sum(tf.exp(other) * (other - own), axis=1)
    return losses, losses + consistency_weight * divergence


def losses_and_slopes(function, bias, dtype="float32", **options):
    outputs = tf.Variable(normal(6, 8))
    rows = [tf.Variable(normal(11, 8, seed=1) / 2), tf.Variable(normal(11, seed=2))][: 1 + bias]
    with tf.GradientTape() as tape:
        losses, objectives = function(tf.cast(outputs, dtype), rows, LABELS, **options)
        objective = tf.reduce_sum(SHARES * objectives)
    return [losses, *map(tf.convert_to_tensor, tape.gradient(objective, [outputs, *rows]))]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("smoothing", "consistency"), [(0.0, 0.0), (0.1, 2.0)])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-2), ("bfloat16", 5e-2)]
)
def test_it_has_the_value_and_slopes_of_the_loss_on_logits(
    bias, smoothing, consistency, dtype, tolerance
):
    options = {"label_smoothing": smoothing, "consistency_weight": consistency}
    expected = losses_and_slopes(on_logits, bias, **options)
    found = losses_and_slopes(token_losses, bias, dtype, **options)
    for ours, theirs in zip(found, expected, strict=True):
        close(ours, theirs, tolerance)


def test_a_sampled_id_counts_as_that_many_copies_of_itself():
    outputs, rows = tf.constant(normal(6, 8)), tf.constant(normal(11, 8, seed=1))
    ids, weights = [9, 4, 0, 7], [1, 1, 4, 5]
    places = tf.scatter_nd(np.c_[ids], tf.range(4), [11])
    sample = SoftmaxSample(tf.constant(ids), tf.constant(weights, tf.float32), places)
    options = {"label_smoothing": 0.1, "consistency_weight": 2.0}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([outputs, rows])
        copies = [tf.gather(rows, np.repeat(ids, weights))]
        expected = on_logits(outputs, copies, tf.gather(places, LABELS), **options)
        found = token_losses(
            outputs, OutputLayer(rows, None, "float32"), LABELS, sample=sample, **options
        )
    close(found[0], expected[0])
    for wrt in (outputs, rows):
        close(*(tf.convert_to_tensor(tape.gradient(x[1], wrt)) for x in (found, expected)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_very_unlikely_label_has_a_finite_loss_and_only_nan_gives_nan(dtype):
    outputs, rows = tf.cast([[30.0], [1000.0], [np.nan]], dtype), [tf.constant([[1.0], [0.0]])]
    losses, _ = token_losses(
        outputs, OutputLayer(*rows, None, "float32"), tf.constant([1, 1, 1]), label_smoothing=0.0
    )
    close(losses[0], 30, 0.01)
    assert 80 < losses[1] < np.inf and np.isnan(losses[2])


def test_an_id_that_its_bias_rules_out_is_no_class():
    outputs, rows, bias = normal(6, 8), normal(12, 8, seed=1), normal(12, seed=2)
    bias[-1] = RULED_OUT
    found, _ = token_losses(
        tf.constant(outputs), OutputLayer(rows, bias, "float32"), LABELS, label_smoothing=0.1
    )
    close(found, cross_entropy(LABELS, outputs @ rows[:-1].T + bias[:-1], 0.1), 1e-4)
