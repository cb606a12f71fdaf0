import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer.errors import InputError
from keras_transformer.runs.settings import Recipe
from keras_transformer.training.cleaning import split

GOOD = [(f"source {n}", f"Ziel {n}") for n in range(40)]
DIRTY = [*GOOD, GOOD[3], ("source  3", "Ziel 3"), ("OK", "OK"), ("Hi", "Hallo du " * 9)]
UNSEEN = [("new", "neu")]


def test_doubtful_pairs_are_kept_and_reported_with_the_setting_that_drops_them():
    found = split(DIRTY, UNSEEN, Recipe(), None)
    assert list(found.corpus) == [(a, b.strip()) for a, b in DIRTY]
    repeats, copies, unequal = found.report
    assert "2 exact repeats, such as 'source 3' -> 'Ziel 3'. `deduplicate=true`" in repeats
    assert "1 untranslated copies, such as 'OK'" in copies and "`drop_copies=true`" in copies
    assert "such as 'Hi'" in unequal and "`drop_unequal=true`" in unequal
    recipe = Recipe(deduplicate=True, drop_copies=True, drop_unequal=True)
    assert list(split(DIRTY, UNSEEN, recipe, None).corpus) == GOOD


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("xyz")), max_size=80))
def test_held_out_pairs_share_no_source_with_training_and_none_is_lost(pairs):
    pairs = [*pairs, ("a", "x"), ("b", "y")]
    corpus, validation, *_ = split(pairs, None, Recipe(), None)
    assert validation and len(corpus) and not dict(validation).keys() & dict(iter(corpus)).keys()
    assert sorted([*corpus, *validation]) == sorted(pairs)


def test_given_validation_gives_up_a_few_shared_sources_and_training_gives_up_more():
    corpus, validation, _, report = split(GOOD, [("source 1", "anders"), *UNSEEN], Recipe(), None)
    assert (list(corpus), validation) == (GOOD, UNSEEN) and "Left out 1 validation" in report[0]
    corpus, validation, _, report = split(GOOD, GOOD[:5], Recipe(), None)
    assert (list(corpus), validation) == (GOOD[5:], GOOD[:5]) and "Dropped 5 whose" in report[0]
    with pytest.raises(InputError, match="Every source of the corpus"):
        split(GOOD, GOOD, Recipe(), None)


def test_a_run_of_the_first_release_keeps_the_split_that_it_had():
    pairs = GOOD * 3
    held = sorted(random.Random("0 6").sample(range(120), 6))
    corpus, validation, *_ = split(pairs, None, Recipe(), None, by_source=False)
    assert validation == [pairs[index] for index in held] and len(corpus) == 114
