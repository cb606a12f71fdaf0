"""A user's plain `fit` under `MirroredStrategy` makes the update of one device.

Logical devices must be set up before TensorFlow starts, so this file runs itself as a script.
"""

import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_transformer import Tokenizer, make_dataset, make_optimizer
from keras_transformer.data import demo
from keras_transformer.layers import DecoderBlock, TokenEmbedding
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity, TokenAccuracy
from keras_transformer.models import Transformer
from tests.helpers import ROOT, python

pytestmark = pytest.mark.processes
CASES = ["uneven", "functional", "clipped", "make_dataset"]


@pytest.fixture(scope="module")
def results():
    code = "from tests.training.test_own_fit_on_replicas import main; main()"
    return json.loads(python(code, cwd=ROOT))


@pytest.mark.parametrize("case", CASES)
def test_two_devices_give_one_devices_weights_and_figures(results, case):
    result = results[case]
    assert result["moved"] > 1e-2 and result["apart"] < 1e-5
    assert result["logs"][1] == pytest.approx(result["logs"][0], rel=1e-5)


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategies = tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    json.dump({case: compare(case, strategies) for case in CASES}, sys.stdout)


def compare(case, strategies):
    weights, logs = [], []
    for strategy in strategies:
        dataset, size = data(case)
        with strategy.scope():
            model = make_model(case, size)
            weights = weights or [model.get_weights()]
            model.set_weights(weights[0])
            optimizer = keras.optimizers.SGD(0.1)
            if case == "clipped":
                optimizer = make_optimizer(
                    model, 2, learning_rate=0.1, global_clipnorm=0.5, epsilon=0.1
                )
            metrics = [Perplexity(), TokenAccuracy()]
            model.compile(optimizer, LabelSmoothingLoss(), metrics=metrics, jit_compile=False)
        history = model.fit(dataset, shuffle=False, verbose=0).history
        weights.append(model.get_weights())
        logs.append({name: values[0] for name, values in history.items()})
    start, one, two = (np.concatenate([w.ravel() for w in each]) for each in weights)
    return {
        "moved": float(abs(one - start).max()),
        "apart": float(abs(one - two).max()),
        "logs": logs,
    }


def data(case):
    if case == "make_dataset":  # batches of five rows, made outside the strategy's scope
        pairs = [example[:2] for example in demo.examples(30)]
        tokenizer = Tokenizer.train([text for pair in pairs for text in pair], 400)
        dataset = make_dataset(pairs, tokenizer, batch_tokens=160, seed=0).cache()
        list(dataset)  # fixes the order, since Keras begins one more pass under a strategy
        return dataset, tokenizer.vocabulary_size
    labels = np.array([[4, 5, 6, 7, 8, 3]] * 4 + [[3, 0, 0, 0, 0, 0]] * 4)  # 24 tokens, then 4
    targets = np.where(labels > 0, np.pad(labels[:, :-1], ((0, 0), (1, 0)), constant_values=2), 0)
    return tf.data.Dataset.from_tensors(
        ((np.arange(40).reshape(8, 5) % 7 + 4, targets), labels)
    ), 11


def make_model(case, size):
    if case in ("uneven", "make_dataset"):
        return Transformer(
            size, num_layers=1, hidden_dim=8, num_heads=2, intermediate_dim=8, dropout=0
        )
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    source, target = map(TokenEmbedding(size, 8), inputs)
    block = DecoderBlock(8, 2, dropout=0, kernel_regularizer="l2")
    return keras.Model(tuple(inputs), keras.layers.Dense(size)(block(target, source)))
