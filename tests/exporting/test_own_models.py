"""A user's own Keras model, through `export` and `Translator.from_model`."""

import keras
import numpy as np
import pytest

from keras_transformer import Tokenizer, Translator, beam_search, export
from keras_transformer.errors import InputError
from keras_transformer.plots import from_run
from keras_transformer.translation.loading import load_run
from tests.exporting.stock import served
from tests.helpers import close
from tests.models import own
from tests.models.wired import wired

TEXTS = ["a b", "c d e a f", "g g"]


def words(length=None, **special):
    """A vocabulary of `own.SIZE` ids, whose start and end ids are `own.START` and `own.END`."""
    vocabulary = ["start", "end", *"abcdefg"]
    layer = keras.layers.TextVectorization(vocabulary=vocabulary, output_sequence_length=length)
    return Tokenizer.from_keras(layer, **special)


WORDS = words(start="start", end="end")


def without_unknown(model):
    """An export never writes `[UNK]`, where `beam_search` may."""
    penalty = 50 * (np.arange(own.SIZE) == 1).astype("float32")
    if not (biases := [w for w in model.weights if w.shape == (own.SIZE,)]):
        return keras.Model(model.input, model.output - penalty)
    biases[-1].assign_sub(penalty)
    return model


def searched(model, tokenizer=WORDS, **options):
    """Each text by itself, since a model may read its padding."""
    return [WORDS.decode(beam_search(model, tokenizer([x]), **options)[0])[0] for x in TEXTS]


@pytest.mark.slow
def test_a_functional_model_gets_every_signature_and_can_be_exported_again(tmp_path):
    model = without_unknown(own.functional(activation="softmax"))
    export(model, WORDS, tmp_path, prose=False)
    run = served(tmp_path, model)
    assert run("serving_default", text=TEXTS)["translation"] == searched(model)

    probabilities = model((np.array([[4, 5, 3]]), np.array([[2, 6]])))
    expected = own.log_probability(np.log(probabilities), [6, 3])
    close(np.array(run("score", source=["a b"], target=["c"])["score"]), np.array([expected]))
    again = load_run(tmp_path)
    close(again.model((np.array([[4, 5, 3]]), np.array([[2, 6]]))), probabilities)
    assert from_run.attention_maps(again, TEXTS[0])[0] == searched(model)[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*were cut")
def test_the_tutorials_model_has_fixed_lengths_names_and_no_end_word_in_its_sources(tmp_path):
    inputs = {"encoder_inputs": own.ids_input(6), "decoder_inputs": own.ids_input(6)}
    model = without_unknown(own.lively(keras.Model(inputs, own.wire(*inputs.values()))))
    source, target = words(6), words(7, start="start", end="end")
    export(model, source, tmp_path, target)
    served(tmp_path, model)
    translator = Translator.load(tmp_path)
    assert translator.translate(TEXTS) == searched(model, source)
    with pytest.raises(InputError, match="limit of 6 pieces"):
        translator.translate(["a " * 7])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*were cut")
def test_a_subclass_that_reads_its_padding_answers_alike_in_any_batch():
    class Unmasked(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding = keras.layers.Embedding(own.SIZE, 8)
            self.gru = keras.layers.GRU(8, return_sequences=True)
            self.head = keras.layers.Dense(own.SIZE)

        def call(self, inputs):
            source, target = map(self.embedding, inputs)
            return self.head(self.gru(target, initial_state=self.gru(source)[:, -1]))

    model = Unmasked()
    model((np.ones((1, 2), "int32"), np.ones((1, 3), "int32")))
    translator = Translator.from_model(without_unknown(own.lively(model)), WORDS, prose=False)
    assert translator.translate(TEXTS) == searched(model)
    alone = [translator.score([text], ["a"])[0] for text in TEXTS]
    assert translator.score(TEXTS, ["a"] * 3) == pytest.approx(alone)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_export_of_a_model_wired_at_random_gives_the_searchs_text(seed, tmp_path):
    model = without_unknown(wired(seed, own.SIZE)[0])
    export(model, WORDS, tmp_path, prose=False)
    found = served(tmp_path, model)("serving_default", text=TEXTS)["translation"]
    assert found == searched(model)


def test_parts_that_do_not_fit_are_refused(tokenizer, tmp_path):
    model, ids = own.functional(), own.ids_input()
    classifier = keras.Model(ids, keras.ops.mean(keras.layers.Embedding(9, 2)(ids), axis=1))
    for arguments, message in (
        ((model, tokenizer), "400 pieces, but the model has 11"),
        ((model, words()), "no start or no end word"),
        ((model, keras.layers.TextVectorization()), "from_keras"),
        ((classifier, WORDS), "logits or probabilities"),
    ):
        with pytest.raises(InputError, match=message):
            export(*arguments, tmp_path, prose=False)
