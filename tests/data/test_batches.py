import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer import make_dataset
from keras_transformer.data.batches import Batches
from keras_transformer.data.packing import pack
from keras_transformer.data.shards import Shards
from keras_transformer.errors import InputError
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from tests.helpers import SMALL

EVERY_LENGTH = [("dog " * n, "cat " * (1 + n // 2)) for n in range(1, 101)]


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1), st.booleans())
def test_packing_places_every_pair_once_in_a_row_that_holds_it(lengths, share_rows):
    lengths = np.array(lengths)
    rows = [
        (size, row)
        for size, rows in pack(lengths, [16, 40], share_rows=share_rows).items()
        for row in rows
    ]
    assert sorted(pair for _, row in rows for pair in row) == list(range(len(lengths)))
    assert all(lengths[row].sum(axis=0).max() <= size for size, row in rows)
    assert share_rows or len(rows) == len(lengths)


def pairs_in(dataset, tokenizer):
    found = []
    for inputs, labels in dataset.as_numpy_iterator():
        for row in range(len(labels)):
            for segment in range(1, inputs["target_segments"][row].max() + 1):
                source, target = (
                    inputs[f"{side}_segments"][row] == segment for side in ("source", "target")
                )
                assert inputs["source_positions"][row, source].tolist() == list(range(source.sum()))
                assert inputs["target_positions"][row, target].tolist() == list(range(target.sum()))
                assert inputs["target_ids"][row, target].tolist() == [2, *labels[row, target][:-1]]
                found.append((inputs["source_ids"][row, source], labels[row, target]))
    return list(zip(*(tokenizer.decode(side) for side in zip(*found, strict=True)), strict=True))


def test_each_epoch_holds_every_pair_once_in_a_new_order(tokenizer, unseen):
    pairs = [example[:2] for example in unseen] + [(" ".join(["dog"] * 70), "hundo")]
    dataset = make_dataset(iter(pairs), tokenizer, batch_tokens=300)
    first, second = pairs_in(dataset, tokenizer), pairs_in(dataset, tokenizer)
    assert sorted(first) == sorted(second) == sorted(pairs)
    assert first != second
    assert dataset.options().autotune.enabled is False  # or each epoch ends with a long sleep
    assert all(labels.size <= 300 for _, labels in dataset.as_numpy_iterator())


def test_unpacked_rows_hold_one_pair(tokenizer):
    dataset = make_dataset([("a dog", "hundo"), ("a cat", "kato")], tokenizer, packed=False)
    (((source, target), labels),) = dataset.as_numpy_iterator()
    assert sorted(zip(tokenizer.decode(source), tokenizer.decode(labels), strict=True)) == [
        ("a cat", "kato"),
        ("a dog", "hundo"),
    ]
    assert target[:, 0].tolist() == [2, 2]


def test_workers_share_out_each_batch_and_any_step_can_be_the_first(tokenizer):
    shards = Shards(EVERY_LENGTH, (tokenizer, tokenizer), packed=False, max_length=256)

    def tokens(first_step=0, **options):
        batches = Batches(shards, 500, seed=1, **options)
        dataset = batches.as_dataset(iter([3]), range(first_step, len(batches)))
        return np.array([(y > 0).sum() for _, y in dataset.as_numpy_iterator()])

    assert (tokens() == sum(tokens(parts=2, worker=(index, 2)) for index in range(2))).all()
    assert (tokens(4) == tokens()[4:]).all()


def test_fit_sees_every_batch_of_every_epoch_from_two_traces(tokenizer):
    pairs = [("dog", "cat")] * 5000 + EVERY_LENGTH
    dataset, traces = make_dataset(pairs, tokenizer, batch_tokens=4000), []
    assert {labels.shape[1] for _, labels in dataset.as_numpy_iterator()} == {24, 192, 256}

    class Counted(LabelSmoothingLoss):
        def call(self, y_true, y_pred):
            traces.append(y_true.shape)
            return super().call(y_true, y_pred)

    model = Transformer(tokenizer.vocabulary_size, **SMALL | {"num_layers": 1})
    model.compile(keras.optimizers.SGD(), Counted(), jit_compile=False)
    model.fit(dataset, epochs=3, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 3 * len(dataset)
    assert len(traces) <= 2


def test_long_pairs_are_left_out_with_a_warning(tokenizer):
    too_long = sum(len(tokenizer.encode(source)) > 20 for source, _ in EVERY_LENGTH)
    with pytest.warns(UserWarning, match=f"Left out {too_long} pairs"):
        make_dataset(EVERY_LENGTH, tokenizer, max_length=20)
    with pytest.warns(UserWarning), pytest.raises(InputError, match="all 50 are longer"):
        make_dataset(EVERY_LENGTH[50:], tokenizer, max_length=20)


@pytest.mark.parametrize("pairs", [[], ["ab"], [("a", None)], [("a", "b", "c")]], ids=str)
def test_what_is_not_pairs_is_refused(tokenizer, pairs):
    with pytest.raises(InputError, match="pair"):
        make_dataset(pairs, tokenizer)
