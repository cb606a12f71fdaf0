import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from keras_transformer.training.optimizers import Muon
from keras_transformer.training.trainer import Trainer, disagreement
from tests.helpers import SMALL, close, gradient, normal, softmax

LABELS = np.array([[4, 5, 6, 7, 8, 3]] * 4 + [[3, 0, 0, 0, 0, 0]] * 4, "int32")  # 24 tokens, then 4
INPUTS = np.arange(40, dtype="int32").reshape(8, 5) % 7 + 4, np.roll(LABELS, 1, axis=1)


def test_accumulating_uneven_parts_gives_the_whole_batchs_update():
    model = Transformer(11, **SMALL | {"num_layers": 1}, dropout=0.0)
    with tf.GradientTape() as tape:
        loss = LabelSmoothingLoss()(LABELS, model(INPUTS))
    slopes = tape.gradient(loss, model.weights)
    expected = [
        weight - 0.5 * slope for weight, slope in zip(model.get_weights(), slopes, strict=True)
    ]

    optimizer = keras.optimizers.SGD(0.5)
    trainer = Trainer(model, optimizer, tf.distribute.get_strategy(), passes=2)
    logs = trainer.fit(
        tf.data.Dataset.from_tensors((INPUTS, LABELS)), shuffle=False, verbose=0
    ).history
    assert int(optimizer.iterations) == 1 and logs["target_tokens"] == [28]
    assert logs["loss"] == pytest.approx([float(loss)], abs=1e-5)
    for weight, value in zip(model.weights, expected, strict=True):
        close(weight, value)


def test_a_pass_of_padding_alone_leaves_batch_norm_as_it_was():
    model = Transformer(11, **SMALL | {"num_layers": 1}, dropout=0.0, normalization="batch")
    start = model.get_weights()
    model(INPUTS, training=True)
    expected = [weight.numpy() for weight in model.non_trainable_weights]

    model.set_weights(start)
    padded = tf.nest.map_structure(lambda x: np.concatenate([x, 0 * x]), (INPUTS, LABELS))
    trainer = Trainer(model, keras.optimizers.SGD(), tf.distribute.get_strategy(), passes=2)
    trainer.fit(tf.data.Dataset.from_tensors(padded), shuffle=False, verbose=0)
    for weight, value in zip(model.non_trainable_weights, expected, strict=True):
        close(weight, value)


def test_consistency_pulls_each_pass_towards_the_other():
    logits = normal(6, 11)
    own = softmax(logits)
    expected = own - np.roll(own, 3, axis=0)  # the slope of KL(other || own)
    close(gradient(lambda x: tf.reduce_sum(disagreement(x)), logits), expected)


@pytest.mark.parametrize("shape", [(6, 9), (9, 6)])
def test_our_muon_orthogonalises_as_kerass_does(shape):
    x = ops.convert_to_tensor(normal(*shape))
    close(*(cls().zeropower_via_newtonschulz5(x, 5) for cls in (Muon, keras.optimizers.Muon)), 1e-4)
