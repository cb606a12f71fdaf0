import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import Tokenizer, make_dataset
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
                assert inputs["packed_target_ids"][row, target].tolist() == [
                    2,
                    *labels[row, target][:-1],
                ]
                found.append((inputs["packed_source_ids"][row, source], labels[row, target]))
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


@pytest.mark.slow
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


def test_the_default_limit_leaves_out_at_most_one_pair_in_a_hundred(tokenizer):
    short, long = [("dog", "cat")] * 99, [("a " * 300, "cat")]
    with pytest.warns(UserWarning, match="Left out 1 pairs"):
        make_dataset(short + long, tokenizer)
    with pytest.raises(InputError, match=r"2 of the 101 pairs .* the longest has 301"):
        make_dataset(short + long * 2, tokenizer)
    assert (
        len(pairs_in(make_dataset(short + long * 2, tokenizer, max_length=301), tokenizer)) == 101
    )


@pytest.mark.parametrize(
    "pairs",
    [
        [],
        "ab",
        [("a", "b"), "ab"],
        [("a", None)],
        [None],
        [("a", "b", "c")],
        [{"en": "A dog", "de": "Ein Hund"}],
        [frozenset("ab")],
        {"en": ["A dog"], "de": ["Ein Hund"]},
    ],
    ids=lambda pairs: type(pairs).__name__,
)
def test_what_is_not_pairs_is_refused(tokenizer, pairs):
    with pytest.raises(InputError, match="pair"):
        make_dataset(pairs, tokenizer)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=8), st.booleans())
@settings(max_examples=8)
def test_every_token_of_plain_texts_is_a_label_once_after_its_neighbour(tokenizer, sizes, packed):
    texts = [" ".join(["the", "red", "dog"][i % 3] for i in range(size)) for size in sizes]
    expected = []
    for labels in tokenizer.encode(texts):
        steps = list(zip([2, *labels], labels, strict=False))
        expected += [steps[start : start + 30] for start in range(0, len(steps), 30)]
    found = []
    for inputs, labels in make_dataset(texts, tokenizer, max_length=30, packed=packed):
        ids = (inputs["packed_ids"] if packed else inputs).numpy()
        segments = inputs["segments"].numpy() if packed else (ids > 0).astype(int)
        for row, segment in {(row, segments[row, at]) for row, at in np.argwhere(segments)}:
            own = segments[row] == segment
            assert not packed or inputs["positions"][row][own].numpy().tolist() == [
                *range(sum(own))
            ]
            found.append(list(zip(ids[row, own], labels.numpy()[row, own], strict=True)))
    assert sorted(found) == sorted(expected)


def test_sources_without_an_end_word_are_packed_apart():
    layer = keras.layers.TextVectorization(vocabulary=["start", "end", "a", "b", "c"])
    source, target = Tokenizer.from_keras(layer), Tokenizer.from_keras(layer, "start", "end")
    pairs = [("a b", "c"), ("c", "b a"), ("b b b", "a")]
    assert sorted(pairs_in(make_dataset(pairs, source, target_tokenizer=target), target)) == sorted(
        pairs
    )
    (((ids, _), _),) = make_dataset(pairs[:1], source, target_tokenizer=target, packed=False)
    assert np.trim_zeros(ids[0].numpy()).tolist() == layer(["a b"])[0].numpy().tolist()
    with pytest.raises(InputError, match="no start or no end word"):
        make_dataset(pairs, source)


def test_characters_with_no_start_or_end_word_are_packed_apart():
    layer = keras.layers.TextVectorization(None, None, "character", vocabulary=list("abc\n"))
    tokenizer = Tokenizer.from_keras(layer)
    found = [
        tuple(
            tokenizer.decode(x[row][inputs["segments"][row] == n])
            for x in (inputs["packed_ids"], labels)
        )
        for inputs, labels in make_dataset(["ab\nca", "cb", "ba"], tokenizer, max_length=4)
        for row in range(len(labels))
        for n in range(1, max(inputs["segments"][row]) + 1)
    ]
    assert sorted(found) == [("ab\nc", "b\nca"), ("b", "a"), ("c", "b")]


def test_targets_that_the_tokenizer_cannot_spell_are_refused(t5_like_tokenizer):
    make_dataset([("Öl {x}", "a dog")], t5_like_tokenizer)
    with pytest.raises(InputError, match="grow_vocabulary"):
        make_dataset([("a dog", "Öl {x}")], t5_like_tokenizer)


def test_a_model_that_knows_no_segments_is_refused_packed_rows(tokenizer):
    inputs = {name: keras.Input((None,), name=name) for name in ("source_ids", "target_ids")}
    embedding = keras.layers.Embedding(tokenizer.vocabulary_size, 1)
    model = keras.Model(inputs, keras.layers.Add()([*map(embedding, inputs.values())]))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="packed_source_ids"):
        model.fit(make_dataset([("a dog", "hundo")], tokenizer), shuffle=False, verbose=0)


@pytest.mark.parametrize("derive", [lambda x: x, lambda x: x.map(lambda *batch: batch).take(9)])
def test_a_dataset_cannot_be_split_by_place(tokenizer, derive):
    dataset = derive(make_dataset([("a dog", "hundo")], tokenizer))
    assert len(list(dataset.take(1))) == 1
    with pytest.raises(InputError, match="validation_split"):
        dataset.skip(1)


@pytest.mark.parametrize("paired", [True, False])
def test_a_validation_split_shares_no_source_whatever_the_seed(tokenizer, unseen, paired):
    examples = [example[:2] if paired else example[0] for example in unseen[:100] * 2]

    def sources(dataset):
        rows = (row for x, _ in dataset for row in keras.tree.flatten(x)[0].numpy())
        return sorted(filter(None, map(tokenizer.decode, rows)))

    training, validation, *again = (
        sources(part)
        for seed in (0, 1)
        for part in make_dataset(examples, tokenizer, packed=False, seed=seed, validation_split=0.1)
    )
    assert sorted(training + validation) == sorted(example[0] for example in unseen[:100] * 2)
    assert len(validation) == 20 and not set(training) & set(validation)
    assert again == [training, validation]


@pytest.mark.parametrize(("share", "count"), [(0, 9), (1, 9), (0.5, 1)])
def test_a_split_that_would_leave_a_part_empty_is_refused(tokenizer, unseen, share, count):
    with pytest.raises(InputError, match="`validation_split`"):
        make_dataset([e[:2] for e in unseen[:count]] * 2, tokenizer, validation_split=share)
