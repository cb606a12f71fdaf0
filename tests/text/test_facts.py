import random

import keras
import pytest

from keras_transformer import Tokenizer
from keras_transformer.errors import InputError
from keras_transformer.text.facts import Facts, decide_prose, record_pairs

draw = random.Random(0)
WORDS = ["the", "dog", "runs", "home", "today", "with", "every", "small", "child"]
NUMBERS = [(draw.randrange(1000), draw.randrange(1000)) for _ in range(60)]


def sentence(words=6):
    return " ".join(draw.choices(WORDS, k=words)).capitalize() + "."


TASKS = {
    "translation": ([(sentence(), sentence(7)) for _ in range(60)], True),
    "chinese": ([(sentence(), "这只小狗今天跑回家。") for _ in range(60)], True),
    "hindi": ([(sentence(), "कुत्ता आज घर की ओर भागता है।") for _ in range(60)], True),
    "numbers kept": ([(f"{sentence()[:-1]} {a}.",) * 2 for a, _ in NUMBERS], True),
    "sums": ([(f"{a}+{b}", str(a + b)) for a, b in NUMBERS], False),
    "sums in words": ([(f"What is {a} plus {b}?", str(a + b)) for a, b in NUMBERS], False),
    "genes": ([("".join(draw.choices("ACGT", k=12)),) * 2 for _ in range(60)], False),
    "headlines": ([(" ".join([sentence()] * 3), sentence(3)[:-1]) for _ in range(60)], False),
}


@pytest.mark.parametrize("task", TASKS)
def test_the_texts_and_the_pairs_each_tell_prose_from_other_tasks(task):
    pairs, expected = TASKS[task]
    sources, targets = zip(*pairs, strict=True)
    shared = Tokenizer.train(sources + targets, 330)
    assert decide_prose(shared, shared) is expected
    assert decide_prose(Tokenizer.train(sources, 330), Tokenizer.train(targets, 330)) is expected
    assert decide_prose(*record_pairs(iter(pairs), shared, shared)) is expected
    assert decide_prose(shared, shared, not expected) is not expected


@pytest.mark.parametrize(
    "pairs",
    [
        [(sentence(20), sentence(3)) for _ in range(60)],
        [(f"What is {a} plus {b}?", f"The answer is {a + b}.") for a, b in NUMBERS],
    ],
)
def test_pairs_show_a_summary_of_one_sentence_and_numbers_that_change(tokenizer, pairs):
    assert not decide_prose(*record_pairs(pairs, tokenizer, tokenizer))


@pytest.mark.parametrize(
    ("needs_prefix", "prefix", "expected"),
    [
        (None, "", True),
        (None, ">>deu<<", True),
        (None, "summarize:", False),
        (True, "translate English to German:", True),
        (True, "<2de>", True),
        (True, "", False),
    ],
)
def test_with_no_evidence_the_prefix_decides(tokenizer, needs_prefix, prefix, expected):
    bare = tokenizer.replace(task_prefix=prefix, facts=Facts(needs_prefix=needs_prefix))
    assert decide_prose(bare, bare) is expected


def test_a_text_vectorization_gives_no_evidence():
    words = Tokenizer.from_keras(keras.layers.TextVectorization(vocabulary=WORDS))
    with pytest.raises(InputError, match="prose=True"):
        decide_prose(words, words)
    assert decide_prose(words, words, False) is False


def test_the_recorded_lengths_cover_the_longest_answer():
    pairs = [("yes", sentence(24)), *((sentence(30), sentence(40)) for _ in range(20))]
    tokenizer = Tokenizer.train([text for pair in pairs for text in pair], 330)
    sources, targets = ([len(ids) for ids in tokenizer.encode(s)] for s in zip(*pairs, strict=True))
    assert tokenizer.facts.longest_output == max(targets)
    source, target = record_pairs(pairs, tokenizer, tokenizer)
    assert source is target
    assert (source.facts.longest, target.facts.longest_output) == (max(sources), targets[0])
