import random
import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer.data.augmentation import added_pairs
from keras_transformer.data.word_alignment import align

NOUNS = {"dog": "Hund", "cat": "Katze", "bird": "Vogel", "man": "Mann", "fox": "Fuchs"}
COLOURS = {"red": "rot", "blue": "blau", "green": "grün", "grey": "grau"}
VERBS = {"sees": "sieht", "hears": "hört", "feeds": "füttert"}
WORDS = NOUNS | COLOURS | VERBS


def translation(source):
    """Word by word, so that every fragment has one right answer."""
    return re.sub("[a-z]+", lambda word: WORDS[word[0]], source.lower())


def corpus(count):
    draw = random.Random(0)
    slots = [COLOURS, NOUNS, VERBS, map(str, range(2, 9)), COLOURS, NOUNS]
    slots = list(map(list, slots))
    sources = [" ".join(map(draw.choice, slots)) + "." for _ in range(count)]
    return [(source, translation(source)) for source in sources]


def test_words_are_aligned_across_a_change_of_order():
    sources = [np.random.default_rng(seed).permutation(20)[:5] for seed in range(200)]
    links = align([(source, source[::-1] + 50) for source in sources])
    assert all(each == {0: 4, 1: 3, 2: 2, 3: 1, 4: 0} for each in links)


def test_each_kind_is_added_and_is_a_right_translation():
    added = added_pairs(corpus(500), seed=0)
    assert all(target.lower() == translation(source).lower() for source, target in added)
    sources = [source for source, _ in added]
    assert {"dog", "Dog", "red"} <= set(sources) and len(added) == 180
    for kind in (r"[a-z]+ [a-z]+", r"(\S+ ){5}[A-Z].*\.", r".* \d{2,3} .*\."):
        assert any(re.fullmatch(kind, source) for source in sources)
    assert added == added_pairs(corpus(500), seed=0) != added_pairs(corpus(500), seed=1)


def test_a_sentence_without_spaces_is_not_taken_for_one_word():
    pairs = [("I love the dog.", "我爱这只狗。"), ("I love the cat.", "我爱这只猫。")] * 50
    assert all(len(source.split()) == 4 for source, _ in added_pairs(pairs, seed=0))


texts = st.text("ab 1.“", min_size=1, max_size=12).filter(str.strip)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=6))
def test_no_corpus_gets_a_pair_with_an_empty_side(pairs):
    assert all(a.strip() and b.strip() for a, b in added_pairs(pairs * 20, seed=0))
