import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from keras_transformer.training.sampled_softmax import SoftmaxSampler
from keras_transformer.training.trainer import Trainer
from tests.helpers import SMALL, close

pytestmark = pytest.mark.slow  # each compiles a step
LABELS = np.array([[4, 5, 6, 7, 8, 3]] * 4 + [[3, 0, 0, 0, 0, 0]] * 4, "int32")  # 24 tokens, then 4
TARGETS = np.pad(LABELS[:, :-1], [(0, 0), (1, 0)], constant_values=2)  # the start id comes first
INPUTS = np.arange(40, dtype="int32").reshape(8, 5) % 7 + 4, TARGETS


@pytest.mark.parametrize(
    "split",
    [
        {"passes": 2},
        # Four groups share six tokens. Each samples every id, and without dropout the copies agree.
        {
            "passes": 8,
            "sampler": SoftmaxSampler(np.ones(11), 11, tokens=44),
            "consistency_weight": 1.0,
        },
    ],
)
def test_accumulating_uneven_parts_gives_the_whole_batchs_update(split):
    model = Transformer(11, **SMALL | {"num_layers": 1}, dropout=0.0)
    with tf.GradientTape() as tape:
        loss = LabelSmoothingLoss()(LABELS, model(INPUTS))
    slopes = tape.gradient(loss, model.weights)
    expected = [
        weight - 0.5 * slope for weight, slope in zip(model.get_weights(), slopes, strict=True)
    ]

    optimizer = keras.optimizers.SGD(0.5)
    trainer = Trainer(model, optimizer, tf.distribute.get_strategy(), **split)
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


def test_the_trainer_turns_dropout_on():
    model = Transformer(11, **SMALL | {"num_layers": 1}, dropout=0.5)
    trainer = Trainer(model, keras.optimizers.SGD(0.0), tf.distribute.get_strategy())
    dataset = tf.data.Dataset.from_tensors((INPUTS, LABELS))
    first, second = trainer.fit(dataset, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert abs(first - second) > 1e-3


def test_a_sampled_softmax_moves_only_the_output_rows_in_its_sample():
    model = Transformer(300, **SMALL | {"num_layers": 1}, tie_output=False)
    before, sampler = model.output_embedding.embeddings.numpy(), SoftmaxSampler(np.ones(300), 60)
    options = {"sampler": sampler, "consistency_weight": 1.0}
    trainer = Trainer(model, keras.optimizers.SGD(0.5), tf.distribute.get_strategy(), **options)
    trainer.fit(tf.data.Dataset.from_tensors((INPUTS, LABELS)), shuffle=False, verbose=0)
    moved = np.flatnonzero((model.output_embedding.embeddings.numpy() != before).any(axis=1))
    assert len(moved) == 60 and set(LABELS.ravel()) < set(moved)
