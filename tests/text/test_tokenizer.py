import io
import unicodedata

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer import Tokenizer
from keras_transformer.errors import InputError


def test_a_small_corpus_gives_a_smaller_vocabulary():
    assert 260 < Tokenizer.train([f"short line {n}" for n in range(20)], 8000).vocabulary_size < 500


def test_a_size_too_small_for_the_alphabet_says_what_is_needed():
    with pytest.raises(InputError, match=r"100 pieces is too small.* need 26\d"):
        Tokenizer.train(["abc"], 100)


def test_nuls_and_long_lines_train_and_no_text_is_refused():
    tokenizer = Tokenizer.train(["a\0b", "가나다 " * 600], 300)
    assert len(tokenizer.encode("가나다")) == 2
    with pytest.raises(InputError, match="no text"):
        Tokenizer.train(["", " "])


@pytest.mark.parametrize(
    "text", ["a dog 🐕", "5 m², ½ … ﬁ", "می\u200cخواهم", "10\xa0€", "<s> </s> <pad>"]
)
def test_text_comes_back_as_typed(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_composed_and_decomposed_korean_are_the_same(tokenizer):
    composed, decomposed = tokenizer.encode(
        [unicodedata.normalize(form, "나는 집에 간다") for form in ("NFC", "NFD")]
    )
    assert composed == decomposed


@given(
    st.lists(st.integers(-1, 420) | st.sampled_from([4 + byte for byte in b"\n\r\0\xc2\x85\xff"]))
)
def test_any_ids_decode_to_one_line(tokenizer, ids):
    assert len(tokenizer.decode(ids).splitlines()) <= 1


def test_decoding_stops_at_the_end_id_and_takes_empty_rows(tokenizer):
    dog, cat = tokenizer.encode(["dog", "cat"])
    assert tokenizer.decode([dog + cat, []]) == ["dog", ""]
    assert tokenizer.decode(tokenizer.encode(["", ""])) == ["", ""]


def test_it_is_saved_as_a_sentencepiece_model(tokenizer, tmp_path):
    path = tmp_path / "a b, c.model"
    tokenizer.save(path)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
    assert Tokenizer.load(path).encode("the red 🐕") == [*pieces.encode("the red 🐕"), 3]


def test_other_files_and_models_without_a_pad_id_are_refused():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b"]), model_writer=model, vocab_size=6, minloglevel=2
    )
    with pytest.raises(InputError, match="no pad id"):
        Tokenizer(model.getvalue())
    with pytest.raises(InputError, match="not a SentencePiece model"):
        Tokenizer(b"text")
