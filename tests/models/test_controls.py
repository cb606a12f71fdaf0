"""The controls of `generate`, and `stream`, against a few lines of NumPy."""

import numpy as np
import pytest
from keras import ops

from keras_transformer import generate, stream
from keras_transformer.models import LanguageModel, Transformer
from tests.helpers import SMALL, array, scramble

PROMPTS, SHAPE = [[0, 5, 0, 5], [4]], SMALL | {"num_layers": 1}


@pytest.fixture(scope="module")
def model():
    return scramble(LanguageModel(9, **SHAPE, pad_id=-1, start_id=None, end_id=[7, 8]), 0.5)


def greedy(
    model, prompt, end_id=(7, 8), min_length=0, repetition_penalty=1, no_repeat_ngram_size=0
):
    ids, size = list(prompt), no_repeat_ngram_size
    while (count := len(ids) - len(prompt)) < 8 and not (count and ids[-1] in (end_id or ())):
        logits = array(model.predict_on_batch(np.array([ids + [-1] * (12 - len(ids))])))[
            0, len(ids) - 1
        ].copy()
        for id_ in set(ids):
            logits[id_] *= repetition_penalty ** -np.sign(logits[id_])
        grams = [ids[i : i + size] for i in range(len(ids) - size + 1)] if size else []
        logits[[gram[-1] for gram in grams if gram[:-1] == ids[len(ids) - size + 1 :]]] = -np.inf
        if count < min_length:
            logits[list(end_id)] = -np.inf
        ids.append(int(logits.argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"end_id": None, "repetition_penalty": 3.0},
        {"end_id": None, "no_repeat_ngram_size": 2},
        {"end_id": [0, 1, 2, 3, 4, 5, 6], "min_length": 3, "no_repeat_ngram_size": 3},
    ],
    ids=str,
)
def test_each_control_follows_its_rule_in_a_padded_batch(model, options):
    padded = np.array([PROMPTS[0], [-1, 4, -1, -1]])
    found = array(generate(model, padded, max_length=8, temperature=0, **options))
    assert [row[row >= 0].tolist() for row in found] == [
        greedy(model, x, **options) for x in PROMPTS
    ]


def test_a_users_processor_sees_each_rows_last_ids(model):
    def count_up(ids, logits):
        return 0 * logits + ops.one_hot((ids[:, -1] + np.array([1, 2], "int32")) % 7, 9)

    found = generate(model, PROMPTS, max_length=3, temperature=0, logits_processor=count_up)
    assert array(found).tolist() == [[6, 0, 1], [6, 1, 3]]


@pytest.mark.thorough
@pytest.mark.parametrize("translates", [False, True])
def test_stream_gives_the_ids_of_generate(model, translates):
    model = scramble(Transformer(9, **SHAPE), 0.5) if translates else model
    options = {"max_length": 9, "seed": 3, "temperature": 2.0, "repetition_penalty": 1.5}
    columns = [array(ids) for ids in stream(model, [[5, 6, 3], [4], [6]], **options)]
    assert np.array_equal(
        np.stack(columns, 1), array(generate(model, [[5, 6, 3], [4], [6]], **options))
    )


@pytest.mark.parametrize(
    "wrong",
    [{"repetition_penalty": 0}, {"min_length": -1}, {"end_id": [1.5]}, {"logits_processor": 3}],
)
def test_a_wrong_control_is_refused_before_the_first_step(model, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        stream(model, PROMPTS, max_length=3, **wrong)
