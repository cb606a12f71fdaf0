import itertools
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import Tokenizer
from keras_transformer.generation.constrained import search_with_phrases
from keras_transformer.generation.phrases import Phrases
from keras_transformer.generation.search import Limits, Scored, search
from keras_transformer.generation.well_formed import WellFormed
from keras_transformer.models.adapters import adapt
from tests.helpers import close

LINES = ["der Handel und die Handelswege", "X1 X2 X3 „freier Handel“ für 東京", "ein Hund rennt."]
TOKENIZER = Tokenizer.train(LINES * 3, vocabulary_size=330)
SIZE = TOKENIZER.vocabulary_size + 2  # a model may have spare ids
LONGEST = 60


class Tabled:
    """Logits by position, from the table that a sentence's first id names."""

    pad_id, start_id, end_id = 0, 2, 3

    def __init__(self, tables):
        self.tables = tables

    def encode(self, source_ids):
        return tf.gather(self.tables, source_ids[:, 0])

    def initial_state(self, memory, beam_size):
        return []

    def decode_step(self, token_ids, position, memory, state):
        return memory[:, position, None] + tf.zeros_like(token_ids, tf.float32)[..., None], state


def specs(*kinds):
    return [tf.TensorSpec([None] * rank, dtype) for rank, dtype in kinds]


@tf.function(
    autograph=False,
    input_signature=specs(
        (3, tf.float32), (1, tf.int32), (1, tf.int32), (2, tf.string), (2, tf.bool), (2, tf.int32)
    ),
)
def constrained(tables, beam_sizes, caps, texts, exact, after):
    phrases = Phrases(TOKENIZER, texts, exact, tf.ones_like(exact), after)
    rows, ids = tf.range(tf.size(caps)), tf.range(SIZE)
    limits = Limits(beam_sizes, tf.fill(tf.shape(rows), 0.6), caps)
    options = {"scored": Scored(ids), "processors": [WellFormed(TOKENIZER, ids)]}
    return search_with_phrases(adapt(Tabled(tables)), rows[:, None], limits, phrases, **options)


def run(tables, rows, caps=LONGEST, beam_size=4, exact=False, chained=False):
    width = max(map(len, rows))
    texts = tf.constant([[*row, *[""] * (width - len(row))] for row in rows], tf.string)
    after = np.broadcast_to(np.arange(width) - 1 if chained else -1, texts.shape)
    results, complete = constrained(
        np.array(tables, "float32"),
        np.full(len(rows), beam_size, "int32"),
        np.broadcast_to(caps, len(rows)).astype("int32"),
        texts,
        np.full(texts.shape, exact),
        after.astype("int32"),
    )
    return TOKENIZER.decode(results.ids.numpy()[:, 0]), results, complete.numpy()[:, 0]


def saying(text, *, unless=None):
    """A table whose best path is `text`. At each position, `unless`'s id is a close second."""
    table = np.full((LONGEST, SIZE), -12.0)
    table[:, 3] = -6
    for line, logit in [(unless, -1), (text, 0)]:
        ids = TOKENIZER.encode(line) if line else []
        table[range(len(ids)), ids] = logit
    return table


def random_table(seed):
    return 3 * np.random.default_rng(seed).normal(size=(LONGEST, SIZE))


def occurrences(phrase, text):
    pattern = phrase if phrase == "東京" else rf"(?<![A-Za-z0-9]){phrase}(?![A-Za-z0-9])"
    return [found.start() for found in re.finditer(pattern, text)]


@given(st.integers(0, 10**6), st.integers(1, 12))
@settings(max_examples=25)
def test_no_unknown_piece_or_broken_character_is_written_even_at_the_cap(seed, cap):
    table = random_table(seed)
    table[:, [TOKENIZER.unknown_id, SIZE - 1]] += 9
    _, results, _ = run([table], [[]], cap)
    ids, pieces = [i for i in results.ids.numpy()[0, 0] if i not in (0, 3)], TOKENIZER.piece_bytes()
    assert ids and all(pieces[i] for i in ids)
    b"".join(pieces[i] for i in ids).decode()


def test_characters_of_several_bytes_are_still_written():
    assert run([saying("é € 🐕 \ud7ff \U0010ffff")], [[]])[0] == ["é € 🐕 \ud7ff \U0010ffff"]


def test_a_translation_that_has_its_phrases_is_left_as_it_is():
    table = saying("die „Handel“ rennt")
    texts, results, complete = run([table, table], [["Handel", "rennt"], []])
    assert texts == ["die „Handel“ rennt"] * 2 and complete.all()
    close(results.scores[0], results.scores[1])


@pytest.mark.parametrize(
    ("free", "phrases", "options", "expected"),
    [
        ("der Hund rennt.", ["Handel"], {}, "der Handel rennt."),
        ("der Handelswege rennt.", ["Handel"], {}, "der Handel rennt."),
        ("X1 und X1", ["X1"], {"exact": True}, "X1 und X2"),
        ("X1 und X2", ["X1", "X1"], {}, "X1 und X1"),
        ("X2 und X1", ["X1", "X2"], {"chained": True}, "X1 und X2"),
        ("„freier Hund“", ["東京"], {}, "„東京“"),
    ],
)
def test_a_phrase_goes_where_the_model_likes_it_best(free, phrases, options, expected):
    texts, _, complete = run([saying(free, unless=expected)], [phrases], **options)
    assert complete.all()
    if len(TOKENIZER.encode(free)) == len(TOKENIZER.encode(expected)):
        assert texts == [expected]
    assert all(len(occurrences(phrase, texts[0])) == phrases.count(phrase) for phrase in phrases)


PHRASES = st.lists(
    st.sampled_from(["X1", "X2", "X3", "Hund", "freier Handel", "Öl", "東京"]),
    max_size=5,
    unique=True,
)


@given(st.lists(st.tuples(PHRASES, st.integers(0, 9)), min_size=2, max_size=3), st.integers(1, 4))
@settings(max_examples=15)
def test_any_model_writes_each_phrase_once_and_in_order_in_any_batch(sentences, beam_size):
    rows = [row for row, _ in sentences]
    tables = [random_table(len(row) + spare) for row, spare in sentences]
    caps = [1 + len(" ".join(row).encode()) + spare for row, spare in sentences]
    options = {"beam_size": beam_size, "exact": True, "chained": True}
    texts, _, complete = run(tables, rows, caps, **options)
    assert complete.all()
    for text, row in zip(texts, rows, strict=True):
        places = [occurrences(phrase, text) for phrase in row]
        assert all(places) and all(a[0] < b[-1] for a, b in itertools.pairwise(places))
    assert run(tables[-1:], rows[-1:], caps[-1], **options)[0] == texts[-1:]


def test_a_cap_too_short_for_a_phrase_gives_the_free_translation_and_says_so():
    texts, _, complete = run([saying("der")], [["Öl und Wasser"]], 3)
    assert texts == ["der"] and not complete.any()


def test_a_constraint_carries_state_for_each_hypothesis():
    class NoRepeats:
        def initial_state(self, rows):
            return tf.zeros([tf.size(rows), 7], tf.bool)

        def rule_out(self, step, state):
            return tf.reshape(tf.where(state, -np.inf, 0), [tf.size(step.rows), -1, 7])

        def advance(self, state, token_ids):
            return state | (token_ids[:, None] == tf.range(7))

    tables = np.random.default_rng(0).normal(size=(2, 4, 7)).astype("float32")
    tables[..., 3] = -30
    limits = Limits(tf.constant([30, 30]), tf.zeros(2), tf.constant([2, 4]))
    found = search(adapt(Tabled(tables)), tf.constant([[0], [1]]), limits, processors=[NoRepeats()])
    for table, ids, cap in zip(tables, found.ids.numpy()[:, 0], [2, 4], strict=True):
        paths = itertools.permutations([1, 4, 5, 6], cap)
        assert tuple(ids[:cap]) == max(paths, key=lambda path: table[range(cap), path].sum())
