import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer.metrics import SpanF1

LABELS = ["I-A", "O", "B-A", "B-B", "I-B"]


def spans(rows):
    """Strict IOB2: an "I-" that follows no span of its kind is no span."""
    found = []
    for row, tags in enumerate(rows):
        for start, tag in enumerate(tags):
            end = start + 1
            while tags[end : end + 1] == ["I" + tag[1:]]:
                end += 1
            found += [(row, start, end, tag)] * tag.startswith("B-")
    return set(found)


def strict_f1(truth, found):
    true, predicted = (
        spans([[LABELS[tag] for tag in row[kept >= 0]] for row, kept in zip(x, truth, strict=True)])
        for x in (truth, found)
    )
    return 2 * len(true & predicted) / max(len(true) + len(predicted), 1)


def example(seed):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 5, (6, 7))
    found = np.where(random.random((6, 7)) < 0.8, truth, random.integers(0, 5, (6, 7)))
    return np.where(random.random((6, 7)) < 0.3, -100, truth), found


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_it_is_the_f1_of_whole_spans_however_they_are_batched(seed):
    (truth, found), metric = example(seed), SpanF1(LABELS)
    for rows in (slice(3), slice(3, 6)):
        metric.update_state(truth[rows], np.eye(5, dtype="float32")[found[rows]])
    assert float(metric.result()) == pytest.approx(strict_f1(truth, found))


@pytest.mark.parametrize("jit_compile", [False, True][: 1 + (keras.backend.backend() != "torch")])
def test_it_gives_the_same_in_a_compiled_model(jit_compile):
    truth, found = example(0)
    model = keras.Sequential([keras.Input((None, 5)), keras.layers.Identity()])
    model.compile(loss=lambda _, y: y[..., 0], metrics=[SpanF1(LABELS)], jit_compile=jit_compile)
    logs = model.evaluate(np.eye(5)[found], truth, batch_size=4, verbose=0, return_dict=True)
    assert logs["span_f1"] == pytest.approx(strict_f1(truth, found))
    again = keras.metrics.deserialize(keras.metrics.serialize(SpanF1(LABELS)))
    assert again.labels == LABELS


@pytest.mark.parametrize("labels", [["O", "PER"], ["O", "B-A", "E-A"], {"O", "B-A"}, "B-A"])
def test_labels_that_are_no_list_of_bio_tags_are_refused(labels):
    with pytest.raises(ValueError, match="B-"):
        SpanF1(labels)
