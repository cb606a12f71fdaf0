import io
import pickle
import unicodedata

import keras
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer import Tokenizer
from keras_transformer.errors import InputError
from tests.helpers import python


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


def test_the_file_keeps_the_prefix_and_the_metadata(tokenizer, tmp_path):
    path, prefix = tmp_path / "french.model", "translate English to French: "
    tokenizer.replace(task_prefix=prefix).save(path)
    loaded = Tokenizer.load(path)
    assert loaded.encode("a dog") == tokenizer.encode(prefix + "a dog")
    assert loaded.metadata == tokenizer.metadata and loaded.metadata.longest
    assert Tokenizer.load(path, task_prefix="").encode("a dog") == tokenizer.encode("a dog")
    loaded.save(path)
    assert Tokenizer.load(path).model == tokenizer.model


class Frame(list):
    columns = ("text",)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a", None], "index 1 holds None"),
        (["a", "b", float("nan")], "index 2 holds nan"),
        (["\ud83d"], "index 0 is not valid UTF-8"),
        ({"text": ["a dog"]}, "keys would be taken"),
        (Frame(["text"]), "keys would be taken"),
        (None, "not a list"),
    ],
)
def test_what_is_not_texts_is_refused(tokenizer, texts, message):
    for use in (tokenizer, tokenizer.encode, Tokenizer.train):
        with pytest.raises(InputError, match=message):
            use(texts)


def test_a_path_in_place_of_the_bytes_names_load():
    with pytest.raises(InputError, match=r"Tokenizer\.load"):
        Tokenizer("file.model")


TEXTS = ["the red dog", "", "a 🐕"]


def padded(rows):
    return keras.utils.pad_sequences(rows, padding="post").tolist()


def test_it_works_in_a_dataset_and_on_tensors(tokenizer):
    expected, texts = tokenizer.encode(TEXTS), tf.data.Dataset.from_tensor_slices(TEXTS)
    for encode in (tokenizer, tokenizer.encode):
        assert [ids.numpy().tolist() for ids in texts.map(encode)] == expected
        assert texts.batch(3).map(encode).get_single_element().numpy().tolist() == padded(expected)
    assert [text.numpy().decode() for text in texts.map(tokenizer).map(tokenizer.decode)] == TEXTS
    assert tokenizer.encode(tf.constant(TEXTS)) == tokenizer.encode(np.array(TEXTS)) == expected
    assert tokenizer.decode(tf.ragged.constant(expected)) == TEXTS
    assert tokenizer(np.array(TEXTS)[:, None]).numpy().tolist() == padded(expected)


@keras.saving.register_keras_serializable("tests")
def keep_brackets(texts):
    return tf.strings.regex_replace(tf.strings.lower(texts), r"[.,!]", "")


def vectorization(**options):
    layer = keras.layers.TextVectorization(standardize=keep_brackets, **options)
    layer.adapt(["[start] The red dog. [end]", "[start] a dog [end]"])
    return layer


@pytest.mark.parametrize("kind", ["sentencepiece", "keras"])
def test_a_model_that_holds_it_is_saved_pickled_and_exported(tokenizer, kind, tmp_path):
    if kind == "keras":
        tokenizer = Tokenizer.from_keras(vectorization(), "[start]", "[end]")
    tokenizer = tokenizer.replace(task_prefix="a ")
    expected, texts = padded(tokenizer.encode(TEXTS)), tf.constant(TEXTS)
    inputs = keras.Input((), dtype="string")
    model = keras.Model(inputs, tokenizer.encode(inputs))
    assert model.predict(texts, verbose=0).tolist() == expected
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras")(texts).numpy().tolist() == expected
    assert padded(pickle.loads(pickle.dumps(tokenizer)).encode(TEXTS)) == expected
    model.export(tmp_path / "saved", verbose=False)
    assert tf.saved_model.load(tmp_path / "saved").serve(texts).numpy().tolist() == expected


@pytest.mark.slow
def test_a_new_process_loads_it_with_only_the_package_imported(tokenizer, tmp_path):
    keras.Sequential([keras.Input((), dtype="string"), tokenizer]).save(tmp_path / "model.keras")
    code = """
import sys, keras, keras_transformer
print(keras.saving.load_model(sys.argv[1])(keras.ops.array(["a dog"]))[0].numpy().tolist())
"""
    assert python(code, tmp_path / "model.keras").strip() == str(tokenizer.encode("a dog"))


@pytest.mark.parametrize("length", [None, 2, 7])
def test_a_wrapped_text_vectorization_gives_its_own_ids(length):
    layer, texts = vectorization(output_sequence_length=length), ["The RED cat!", "dog"]
    wrapped = Tokenizer.from_keras(layer)
    np.testing.assert_array_equal(wrapped(texts), layer(texts))
    assert wrapped.decode(wrapped.encode(texts)) == ["the red", "dog"]  # whole, and with no [UNK]


def test_the_start_and_end_words_are_never_text():
    layer = vectorization()
    wrapped = Tokenizer.from_keras(layer, "[start]", "[end]")
    assert wrapped.encode("a dog") == layer(["a dog [end]"]).numpy()[0].tolist()
    assert wrapped.decode(layer(["[start] a dog [end] red"])) == ["a dog"]
    with pytest.raises(InputError, match="'<s>', which is not a word"):
        Tokenizer.from_keras(layer, "<s>")
    with pytest.raises(InputError, match="adapt"):
        Tokenizer.from_keras(keras.layers.TextVectorization())


def test_characters_come_back_with_their_layout():
    text, layer = " A red\n\tdog.\n", keras.layers.TextVectorization(None, None, "character")
    layer.adapt([text])
    wrapped = Tokenizer.from_keras(layer)
    assert wrapped.decode(wrapped.encode(text)) == text


def test_two_in_one_saved_model_keep_their_own_vocabularies(tokenizer, tmp_path):
    both = tokenizer, Tokenizer.train(["나는 집에 간다"], 300)
    root = tf.Module()
    root.pieces = [each.pieces for each in both]
    root.ids = tf.function(
        lambda texts: [each.tokenize(texts).flat_values for each in both],
        input_signature=[tf.TensorSpec([None], tf.string)],
    )
    tf.saved_model.save(root, str(tmp_path))
    loaded, texts = tf.saved_model.load(str(tmp_path)), tf.constant(["a dog"])
    for found, each in zip(loaded.ids(texts), both, strict=True):
        assert found.numpy().tolist() == each.tokenize(texts).flat_values.numpy().tolist()


CODE = ["if ready:\n    go()\n\nstop()", "for x in y:\n\tprint(x,  y)\n", "  indented"]


@pytest.fixture(scope="module")
def of_code():
    return Tokenizer.train(CODE, 300)


@given(st.text("ab:() \t\n\r") | st.sampled_from(CODE))
def test_a_tokenizer_of_code_gives_its_layout_back(of_code, text):
    assert of_code.decode(of_code.encode(text)) == text


def test_it_still_does_from_a_file_or_a_config(of_code, tmp_path):
    of_code.save(path := tmp_path / "code.model")
    for copy in (Tokenizer.load(path), Tokenizer.from_config(of_code.get_config())):
        assert copy.decode(copy.encode(CODE)) == CODE


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(["a b\n", "c\n"], "a b c d"), (["a\tb", "c"], "a b\tc d"), (["   a", "b"], "a  b\tc\nd")],
)
def test_it_keeps_only_the_layout_that_its_texts_have(texts, expected):
    tokenizer = Tokenizer.train(texts, 300)
    assert tokenizer.decode(tokenizer.encode("a  b\tc\nd")) == expected


def test_a_lossless_model_from_elsewhere_stays_so_unless_it_was_stored_reading_one_line():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CODE),
        model_writer=model,
        vocab_size=290,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        pad_id=3,
        minloglevel=2,
    )
    tokenizer = Tokenizer(model.getvalue())
    assert tokenizer.decode(tokenizer.encode(CODE)) == CODE
    config = {key: value for key, value in tokenizer.get_config().items() if key != "one_line"}
    assert Tokenizer.from_config(config).encode("a\nb") == tokenizer.encode("a b")
