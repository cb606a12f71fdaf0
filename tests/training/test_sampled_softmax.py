import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer.training.sampled_softmax import SoftmaxSampler

COUNTS = np.arange(40) ** 2  # id 0 is never a label


@given(st.lists(st.integers(0, 39), min_size=1, max_size=50), st.integers(1, 50))
def test_a_sample_holds_every_label_once_whatever_its_size(labels, size):
    ids, weights, places = (x.numpy() for x in SoftmaxSampler(COUNTS, size)(tf.constant(labels)))
    assert len(set(ids)) == len(ids) == min(max(size, len(labels) + 2), 40)
    assert ids[places[labels]].tolist() == labels and (weights[places[labels]] == 1).all()
    assert np.isfinite(weights).all() and (len(ids) < 40 or (weights == 1).all())


def test_each_id_counts_once_on_average_and_common_ones_come_oftener():
    sampler = SoftmaxSampler(COUNTS, 20)

    @tf.function(jit_compile=True, autograph=False)
    def draw(batches):
        def spread(labels):
            sample = sampler(labels)
            return tf.math.unsorted_segment_sum(sample.weights, sample.ids, 40)

        return tf.map_fn(spread, batches, fn_output_signature=tf.float32)

    batches = np.random.default_rng(0).integers(10, 40, (20_000, 12), "int32")
    weights = draw(batches).numpy()
    np.testing.assert_allclose(weights.mean(axis=0), 1, atol=0.2)
    np.testing.assert_allclose(weights.mean(), 1, atol=0.02)
    assert 0 < np.mean(weights[:, 0] > 0) < np.mean(weights[:, 9] > 0) / 2


def test_tokens_are_dealt_into_as_few_groups_as_fit_but_at_most_four():
    groups = [SoftmaxSampler(COUNTS, 20, tokens).groups for tokens in (5, 20, 21, 60, 1000)]
    assert groups == [1, 1, 2, 3, 4]
