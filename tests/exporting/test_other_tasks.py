"""A model that is no translator gets its text untouched, with no flag."""

import itertools

import keras
import pytest

from keras_transformer import Tokenizer, Translator, export, make_dataset, make_optimizer
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer

pytestmark = pytest.mark.slow


def sums():
    numbers = 7, 120, 345, 999, 1000, 4471
    return [(f"{a} + {b}", str(a + b)) for a, b in itertools.product(numbers, repeat=2)]


def headlines():
    towns, events = ["Leeds", "Bath", "York", "Hull"], ["storm", "strike", "flood", "fire"]
    return [
        (
            f"The town of {town} was busy today. Then came a {event}. It cost {cost} pounds.",
            f"{event.title()} hits {town}",
        )
        for town, event, cost in itertools.product(towns, events, (250, 4000))
    ]


@pytest.mark.parametrize("task", [sums, headlines])
def test_the_export_gives_the_trained_answers(task, tmp_path):
    keras.utils.set_random_seed(0)
    pairs = task()
    tokenizer = Tokenizer.train([text for pair in pairs for text in pair], 400)
    model = Transformer.from_preset(
        "tiny", tokenizer.vocabulary_size, num_layers=1, hidden_dim=32, dropout=0.0
    )
    dataset = make_dataset(pairs * 500, tokenizer, batch_tokens=512)
    optimizer = make_optimizer(model, len(dataset), learning_rate=0.02, warmup_steps=20)
    model.compile(optimizer, LabelSmoothingLoss(), jit_compile=False)
    model.fit(dataset, shuffle=False, verbose=0)

    export(model, tokenizer, tmp_path)
    sources, answers = map(list, zip(*pairs, strict=True))
    assert Translator.load(tmp_path).translate(sources) == answers
