import keras
import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import Tokenizer
from keras_transformer.errors import InputError
from keras_transformer.tokenizers.words import words_of

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TEXT = "🐕 Ada  Lovelace, of\n(Zürich)."
SPANS = [(2, 15, "PER"), (21, 27, "LOC")]
CORPUS = [TEXT, "the old man loves a lace", "a rich lady of London"]


def published(kind, folder):
    """A small vocabulary of this kind, in which most words have several pieces."""
    theirs = {
        "wordpiece": lambda: tokenizers.BertWordPieceTokenizer(),
        "bytes": lambda: tokenizers.ByteLevelBPETokenizer(),
        "unigram": lambda: tokenizers.SentencePieceUnigramTokenizer(),
    }[kind]()
    options = {"special_tokens": ["<unk>"], "unk_token": "<unk>"} if kind == "unigram" else {}
    size = 270 if kind == "bytes" else 60
    theirs.train_from_iterator(CORPUS, size, show_progress=False, **options)
    if kind == "unigram":
        theirs.normalizer = tokenizers.normalizers.NFC()
    theirs.save(str(folder / "tokenizer.json"))
    return Tokenizer.load(folder / "tokenizer.json"), theirs


@pytest.fixture(scope="module", params=["wordpiece", "bytes", "unigram", "own", "keras"])
def any_tokenizer(request, tmp_path_factory):
    if request.param == "own":
        return Tokenizer.train(CORPUS, 300)
    if request.param == "keras":
        (layer := keras.layers.TextVectorization()).adapt(CORPUS)
        return Tokenizer.from_keras(layer)
    return published(request.param, tmp_path_factory.mktemp("tokenizer"))[0]


def words(tokenizer, texts):
    strings = tf.constant(texts)
    found = words_of(tokenizer, strings, tokenizer.tokenize(strings, source=True))
    return list(zip(*(x.numpy().tolist() for x in found), strict=True))


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_words_first_piece_gets_its_tag_and_no_other_id_counts(any_tokenizer):
    texts = ["", TEXT, "a man"]
    tags = any_tokenizer.label(texts, [[], SPANS, []], LABELS)
    assert tags.shape == any_tokenizer(texts).shape and (tags[0] == -100).all()
    assert tags[2][tags[2] >= 0].tolist() == [0, 0]
    starts = any_tokenizer.offsets(texts).numpy()[1, :, 0]
    assert tags[1][tags[1] > 0].tolist() == [1, 2, 3]
    assert np.isin(starts[tags[1] > 0] - [2, 7, 21], [0, -1]).all()  # or the space before it
    cut = any_tokenizer.label(texts, [[], SPANS, []], LABELS, max_length=5)
    assert cut.shape == any_tokenizer(texts, max_length=5).shape
    assert (cut[1, :3] == tags[1, :3]).all()


def test_a_span_within_a_word_is_reported(any_tokenizer):
    with pytest.warns(UserWarning, match="1 of the spans.*'Love' became 'Lovelace' in text 0"):
        tags = any_tokenizer.label([TEXT], [[(7, 11, "PER")]], LABELS)
    assert tags[tags > 0].tolist() == [1]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([], "1 texts, but `spans` has lists for 0"),
        ([(2, 5, "PER")], r"list of \(start, end, name\)"),
        ([[(2, 99, "PER")]], "no span of it"),
        ([[(5, 2, "PER")]], "no span of it"),
        ([[(2, 15, "PER"), (7, 15, "LOC")]], "overlaps"),
        ([[(2, 5, "ORG")]], "'B-ORG' is needed"),
    ],
)
def test_spans_that_make_no_tags_are_refused(tokenizer, spans, message):
    with pytest.raises(InputError, match=message):
        tokenizer.label([TEXT], spans, LABELS)


def test_a_wordpiece_vocabularys_words_are_those_of_the_tokenizers_package(tmp_path):
    ours, theirs = published("wordpiece", tmp_path)

    @settings(max_examples=25, derandomize=True, deadline=None)
    @given(st.lists(st.text("alové -,'\n€中🐕\u200b", max_size=14), min_size=1, max_size=4))
    def check(texts):
        expected = []
        for row, found in enumerate(theirs.encode_batch(texts, add_special_tokens=False)):
            for word in dict.fromkeys(found.word_ids):
                expected.append((row, found.word_ids.index(word), *found.word_to_chars(word)))
        assert words(ours, texts) == expected

    check()
