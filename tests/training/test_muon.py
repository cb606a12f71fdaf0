import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.training.muon import Muon
from tests.helpers import close, normal

SHAPES = [(6, 9), (9, 6), (6, 9), (6, 6), (9,)]


@pytest.mark.parametrize("nesterov", [True, False])
def test_our_muon_has_the_updates_and_the_state_of_kerass(nesterov):
    def after_three_updates(cls):
        weights = [keras.Variable(normal(*shape), name="kernel") for shape in SHAPES]
        optimizer = cls(0.1, nesterov=nesterov)
        for step in range(3):
            slopes = [normal(*shape, seed=10 * step + i) for i, shape in enumerate(SHAPES)]
            optimizer.apply([tf.constant(slope) for slope in slopes], weights)
        return [*weights, *optimizer.variables]

    pairs = zip(*map(after_three_updates, (Muon, keras.optimizers.Muon)), strict=True)
    for ours, theirs in pairs:
        close(ours, theirs, 1e-4)


def test_bfloat16_brings_every_singular_value_near_one():
    optimizer = Muon()
    optimizer.matrix_dtype = "bfloat16"
    result = optimizer.zeropower_via_newtonschulz5(tf.constant(normal(3, 64, 32)), 5)
    values = np.linalg.svd(result, compute_uv=False)
    assert values.min() > 0.6 and values.max() < 1.25
