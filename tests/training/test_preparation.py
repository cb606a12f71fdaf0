import random

import pytest

from keras_transformer.data.corpus import Corpus
from keras_transformer.runs.settings import Recipe
from keras_transformer.training.preparation import learn_vocabulary


def pieces(letters, count, **settings):
    """The size of the vocabulary for `count` pairs, of 35 random letters and spaces a side."""
    draw = random.Random(0)
    texts = [
        " ".join("".join(draw.choices(letters, k=5)) for _ in range(6)) for _ in range(2 * count)
    ]
    corpus = Corpus(zip(texts[::2], texts[1::2], strict=True))
    return learn_vocabulary(corpus, Recipe(**settings), None).tokenizer.vocabulary_size


@pytest.mark.parametrize(
    ("count", "settings", "size"),
    [(1125, {}, 1200), (2000, {}, 1600), (500, {"vocabulary_size": 400}, 400)],
)
def test_the_vocabulary_grows_as_the_root_of_the_corpus(count, settings, size):
    assert pieces("abcdefghijklmnop", count, **settings) == size


def test_a_small_corpus_has_room_for_a_large_alphabet():
    assert pieces([chr(0x4E00 + number) for number in range(1500)], 300) > 2400
