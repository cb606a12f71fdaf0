"""The loss, the metrics and the schedule."""

import json

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer.layers import TokenEmbedding
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity, TokenAccuracy
from keras_transformer.schedules import WarmupSchedule
from tests.helpers import array, close, gradient, normal, softmax

LOGITS = np.log(np.array([[[0.1, 0.2, 0.6, 0.1]] * 3], "float32"))


def round_trip(thing):
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(thing)))
    return keras.saving.deserialize_keras_object(config)


def test_worked_values():
    close(LabelSmoothingLoss(ignore_class=0)(np.array([[2, 0, 0]]), LOGITS), 0.62788)
    close(Perplexity(ignore_class=0)(np.array([[2, 0, 0]]), LOGITS), 1.6667, 1e-4)
    close(TokenAccuracy(ignore_class=0)(np.array([[2, 1, 0]]), LOGITS), 0.5)


def test_the_loss_is_cross_entropy_with_a_smoothed_target_and_takes_weights():
    logits, labels, weights = (
        normal(2, 3, 5),
        np.array([[1, 4, 2], [0, 2, 2]]),
        np.array([1.0, 3.0]),
    )
    losses = -((0.8 * np.eye(5)[labels] + 0.2 / 5) * np.log(softmax(logits))).sum(-1)
    loss = round_trip(LabelSmoothingLoss(0.2, ignore_class=2))
    close(loss(labels, logits), losses[labels != 2].mean())
    close(loss(labels, logits, weights), (losses * weights[:, None])[labels != 2].sum() / 3)


def test_a_keras_mask_on_the_logits_does_not_count_padding_twice():
    labels = np.array([[2, 3, 0, 0]])
    logits = keras.layers.Dense(5)(TokenEmbedding(5, 4)(labels))
    close(LabelSmoothingLoss()(labels, logits), LabelSmoothingLoss(0.1, 0)(labels, array(logits)))


def test_a_batch_of_padding_costs_nothing():
    close(LabelSmoothingLoss()(np.full((1, 3), -100), LOGITS), 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_leaves_labels_alone(dtype):
    labels = np.array([[2049, 257]])
    logits = ops.cast(30 * ops.one_hot(labels, 3000), dtype)
    assert float(LabelSmoothingLoss(0.0)(labels, logits)) < 1e-6
    assert float(TokenAccuracy()(labels, logits)) == 1


@pytest.mark.parametrize("metric", [Perplexity, TokenAccuracy])
def test_metrics_do_not_depend_on_the_batching(metric):
    logits, labels = normal(3, 4, 3), np.array([[1, 2, 1, 2], [2, 0, 0, 0], [1, 1, 0, 0]])
    by_row = round_trip(metric())
    for row in range(3):
        by_row.update_state(labels[row : row + 1], logits[row : row + 1])
    close(by_row.result(), metric()(labels, logits))


def test_labels_of_the_wrong_shape_are_reported():
    with pytest.raises(ValueError, match=r"\(1, 3\).*\(1, 2\)"):
        LabelSmoothingLoss()(np.array([[2, 1]]), LOGITS)


@pytest.mark.parametrize(
    ("iteration", "rate"), [(0, 1.7469e-7), (3999, 6.9877e-4), (15999, 3.4939e-4)]
)
def test_the_schedule_counts_from_keras_iteration_zero(iteration, rate):
    for schedule in (WarmupSchedule(512), round_trip(WarmupSchedule(512))):
        assert float(schedule(np.int64(iteration))) == pytest.approx(rate, rel=1e-4)
    assert float(round_trip(WarmupSchedule(512, scale=2))(iteration)) == pytest.approx(
        2 * rate, rel=1e-4
    )


def surprises(labels, logits):
    return -np.log(np.take_along_axis(softmax(logits), labels[..., None], -1)[..., 0])


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_every_row_of_a_classifier_counts(shape):
    labels, logits = np.array([0, 1, 0, 0, 1, 0]), normal(6, 2)
    close(LabelSmoothingLoss(0)(labels.reshape(shape), logits), surprises(labels, logits).mean())
    close(TokenAccuracy()(labels.reshape(shape), logits), (logits.argmax(1) == labels).mean())


def tagger(last=None):
    last = last or keras.layers.Dense(3)
    return keras.Sequential([keras.Input((None,), dtype="int32"), TokenEmbedding(9, 4), last])


def test_where_a_zero_stands_decides_nothing():
    for labels in ([[0, 2, 0]], [[2, 0, 0]], [[1, 0, 2]]):
        close(round_trip(TokenAccuracy())(np.array(labels), LOGITS), 1 / 3)


@pytest.mark.filterwarnings("ignore:.*[Mm]ask")
@pytest.mark.parametrize("wrap", [lambda layer: layer, keras.layers.TimeDistributed])
def test_a_last_softmax_is_not_applied_twice(wrap):
    model = tagger(wrap(keras.layers.Dense(3, activation="softmax")))
    ids, tags = np.array([[5, 6, 7, 0]]), np.array([[1, 2, 1, -1]])
    logits = np.log(array(model(ids)))
    expected = [LabelSmoothingLoss(0.1, 0)(tags, logits), Perplexity(ignore_class=0)(tags, logits)]
    model.compile(keras.optimizers.SGD(0.0), LabelSmoothingLoss(), metrics=[Perplexity()])
    close(model.train_on_batch(ids, tags), ops.stack(expected))
    close(
        round_trip(LabelSmoothingLoss(0.1, 0, from_logits=False))(tags, np.exp(logits)), expected[0]
    )


def test_negative_labels_are_left_out_and_too_large_ones_refused():
    close(LabelSmoothingLoss()(np.array([[2, -100, -1]]), LOGITS), 0.62788)
    with pytest.raises(ValueError, match="pass it as `ignore_class`"):
        LabelSmoothingLoss()(np.array([[2, 255, 255]]), LOGITS)
    close(LabelSmoothingLoss(ignore_class=255)(np.array([[2, 255, 255]]), LOGITS), 0.62788)


def test_a_class_that_is_ruled_out_changes_nothing():
    labels, logits = np.array([[2, 1, -1]]), normal(1, 3, 4)
    banned = np.where(np.arange(4) == 0, -np.inf, logits).astype("float32")
    expected = LabelSmoothingLoss()(labels - 1, logits[..., 1:])
    close(LabelSmoothingLoss()(labels, banned), expected)
    assert np.isfinite(gradient(lambda x: LabelSmoothingLoss()(labels, x), banned)).all()


def test_sample_weights_may_have_a_last_axis_of_one():
    labels, weights = np.array([[2, 1, 0]]), np.array([[2.0, 0.5, 1.0]])
    loss = LabelSmoothingLoss()
    close(loss(labels, LOGITS, weights[..., None]), loss(labels, LOGITS, weights))


@pytest.mark.parametrize(("monitor", "better"), [("val_perplexity", 1), ("val_token_accuracy", 3)])
def test_early_stopping_knows_which_way_is_better(monitor, better):
    model, stopping = tagger(), keras.callbacks.EarlyStopping(monitor)
    model.compile(loss=LabelSmoothingLoss(), metrics=[Perplexity(), TokenAccuracy()])
    model.test_on_batch(np.array([[5]]), np.array([[1]]))
    stopping.set_model(model)
    for epoch, value in enumerate((2, better)):
        stopping.on_epoch_end(epoch, {monitor: value})
    assert stopping.best == better
