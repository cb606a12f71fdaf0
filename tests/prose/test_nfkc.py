import sys
import unicodedata

import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_transformer.prose.nfkc import is_nfkc, nfkc

# TensorFlow may know a later Unicode than Python does.
ASSIGNED = [
    c
    for c in map(chr, range(sys.maxunicode + 1))
    if unicodedata.category(c) not in ("Cn", "Cs", "Co")
]
REWRITTEN = [c for c in ASSIGNED if not unicodedata.is_normalized("NFKC", c)]
MARKS = [c for c in ASSIGNED if unicodedata.combining(c)]
characters = st.one_of(
    *map(st.sampled_from, [ASSIGNED, REWRITTEN, MARKS, "aeｅｶﾞㄱㅏ가\u0301\u0323"])
)


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def in_a_graph(words):
    return nfkc(words), is_nfkc(words)


def check(words):
    forms, unchanged = in_a_graph(tf.constant(words, tf.string))
    expected = [unicodedata.normalize("NFKC", word) for word in words]
    assert [form.decode() for form in forms.numpy()] == expected
    assert unchanged.numpy().tolist() == [unicodedata.is_normalized("NFKC", word) for word in words]


def test_every_character_has_pythons_form():
    check(ASSIGNED)


@given(st.lists(st.text(characters, max_size=8), max_size=6))
@example([])
@example(["", "ｶﾞ", "ㄱㅏ", "ẛ\u0323", "", "\0ﬁ\n", "\ufeffﬁ\uffff\ue000\U0010ffff"])
@settings(max_examples=300)
def test_words_have_pythons_form(words):
    check(words)
