import random

import keras
import pytest

from keras_transformer import Tokenizer
from keras_transformer.tokenizers.metadata import Metadata, metadata_of_pairs, treatment

draw = random.Random(0)
WORDS = ["the", "dog", "runs", "home", "today", "with", "every", "small", "child"]


def sentence(words=6):
    return " ".join(draw.choices(WORDS, k=words)).capitalize() + "."


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], "sentences"),
        ([f"{sentence()} {sentence()}"], "sentences"),
        ([f"{sentence()} {sentence()}"] * 3, "whole"),
        (["SELECT name\nFROM towns"] * 3, "whole"),
    ],
)
def test_nothing_is_prose_undeclared_and_only_an_unseen_kind_of_text_is_split(others, expected):
    tokenizer = Tokenizer.train([*(sentence() for _ in range(200)), *others], 330)
    assert treatment(tokenizer) == expected
    assert [treatment(tokenizer, True), treatment(tokenizer, False)] == ["prose", "whole"]


@pytest.mark.parametrize(
    ("declared", "prefix", "expected"),
    [
        (None, "", "whole"),
        (None, "summarize:", "whole"),
        (None, ">>deu<<", "prose"),
        (None, "translate English to German:", "prose"),
        (None, "<2de>", "prose"),
        (True, "", "prose"),
        (False, "<2de>", "whole"),
    ],
)
def test_a_published_model_is_prose_by_its_family_or_prefix(tokenizer, declared, prefix, expected):
    assert (
        treatment(tokenizer.replace(task_prefix=prefix, metadata=Metadata(prose=declared)))
        == expected
    )


def test_a_text_vectorization_gets_its_texts_whole():
    words = Tokenizer.from_keras(keras.layers.TextVectorization(vocabulary=WORDS))
    assert treatment(words) == "whole"


def test_the_recorded_lengths_cover_the_longest_answer():
    pairs = [("yes", sentence(24)), *((sentence(30), sentence(40)) for _ in range(20))]
    tokenizer = Tokenizer.train([text for pair in pairs for text in pair], 330)
    sources, targets = ([len(ids) for ids in tokenizer.encode(s)] for s in zip(*pairs, strict=True))
    assert tokenizer.metadata.longest_output == max(targets)
    metadata = metadata_of_pairs(pairs, tokenizer, tokenizer)
    assert (metadata.longest, metadata.longest_output) == (max(sources), targets[0])
