"""A model's own `call`, parts and special ids are what every search and export uses."""

import os

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer import Tokenizer, Translator, beam_search, export, generate, layers
from keras_transformer.errors import InputError
from keras_transformer.models import LanguageModel, Transformer
from tests.helpers import SMALL, array, python, scramble
from tests.models import own
from tests.models.own import SIZE

ONE_LAYER = SMALL | {"num_layers": 1}
WORDS = Tokenizer.from_keras(
    keras.layers.TextVectorization(vocabulary=["sos", "eos", *"abcdefg"]), start="sos", end="eos"
)


class Forces:
    def call(self, inputs, training=None, return_attention_scores=False):
        return super().call(inputs) + 100 * ops.one_hot(7, SIZE)


@pytest.mark.slow
def test_a_subclass_is_decoded_by_its_own_call():
    translator = type("Translator", (Forces, Transformer), {})(SIZE, **ONE_LAYER)
    language = type("Language", (Forces, LanguageModel), {})(SIZE, **ONE_LAYER)
    for model in (translator, language):
        assert array(generate(model, [[2, 5]], max_length=3, seed=0)).tolist() == [[7] * 3]
    assert array(beam_search(translator, [[5, 3]], max_length=3)[0]).tolist() == [[7] * 3]
    (found,) = Translator.from_model(translator, WORDS).stream(["a b"], max_length=2)
    assert found.text == "d d"


class Negated(layers.FeedForward):
    def call(self, inputs):
        return -3 * super().call(inputs)


def with_network(model, network):
    block = model.get_layer("decoder").blocks[0]
    network.build((None, None, block.feed_forward.contract.units))
    block._tracker.unlock()
    block._layers.remove(block.feed_forward)
    block.feed_forward = network
    return scramble(model, 0.3)


def functional():
    inputs, embedding = (own.ids_input(), own.ids_input()), layers.TokenEmbedding(SIZE, 8)
    x = layers.Decoder(1, 6, 2, name="decoder")(*map(embedding, reversed(inputs)))
    return keras.Model(inputs, embedding.logits(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "network"),
    [
        (functional, lambda: Negated(6)),
        (lambda: Transformer(SIZE, **ONE_LAYER), lambda: Negated(6)),
        (lambda: Transformer(SIZE, **ONE_LAYER), lambda: layers.FeedForward(6, activation="tanh")),
    ],
)
def test_an_export_computes_with_a_part_that_was_replaced(make, network, tmp_path):
    model = with_network(make(), network())
    export(model, WORDS, tmp_path)
    (found,) = Translator.load(tmp_path).stream(["a b"], max_length=1, length_penalty=0)
    logits = model((np.array([WORDS.encode("a b")]), np.array([[2]])))
    expected = own.log_probability(logits, WORDS.encode(found.text)[:1])
    assert found.score == pytest.approx(expected, abs=1e-4)


def test_an_export_that_would_differ_from_the_model_is_refused(tmp_path):
    model = scramble(Transformer(SIZE, **SMALL), 0.3)
    model.encoder.blocks[1].self_attention.query_dense.activation = ops.tanh
    with pytest.raises(InputError, match="would not give this model's own results"):
        export(model, WORDS, tmp_path)
    assert not list(tmp_path.iterdir())


def counter(embedding):
    """A language model that writes the id after its last one, and 0 after the greatest."""
    ids = own.ids_input()
    model = keras.Model(ids, embedding(ids))
    model.set_weights([np.roll(50 * np.eye(5), 1, axis=1)])
    return model


UNMASKED = {
    "ours": lambda *sizes: layers.TokenEmbedding(*sizes, pad_id=None),
    "Keras's": keras.layers.Embedding,
}


@pytest.mark.parametrize("embedding", UNMASKED.values(), ids=UNMASKED)
def test_a_language_model_that_masks_nothing_has_no_special_ids(embedding):
    model, prompts = counter(embedding(5, 5)), [[4, 1, 0, 0], [2]]
    assert array(generate(model, prompts, max_length=4)).tolist() == [[1, 2, 3, 4], [3, 4, 0, 1]]
    assert array(generate(model, prompts, max_length=4, end_id=3)).tolist() == [[1, 2, 3], [3] * 3]


def test_a_prompts_zeros_are_refused_where_nothing_tells_whether_they_pad():
    model = counter(type("Own", (keras.layers.Embedding,), {})(5, 5))
    with pytest.raises(ValueError, match=r"`pad_id=0` if it is, and `pad_id=None`"):
        generate(model, [[1, 0]], max_length=1)
    assert array(generate(model, [[1, 0]], max_length=1, pad_id=0)).tolist() == [[2]]
    assert array(generate(model, [[1, 0]], max_length=1, pad_id=None)).tolist() == [[1]]
    with pytest.raises(ValueError, match="has its own, 0"):
        generate(LanguageModel(5, **ONE_LAYER), [[1]], max_length=1, pad_id=4)


@pytest.mark.slow
@pytest.mark.parametrize("embedding", UNMASKED.values(), ids=UNMASKED)
def test_a_model_with_no_mask_answers_as_alone_also_after_weights_of_zero(embedding):
    inputs, sources = (own.ids_input(), own.ids_input()), [[5, 6, 4, 7, 9, 3], [5, 3]]
    x = layers.DecoderBlock(6, 2)(*map(embedding(SIZE, 8), reversed(inputs)))
    model = keras.Model(inputs, keras.layers.Dense(SIZE)(x))
    model.set_weights([0 * weight for weight in model.get_weights()])
    generate(model, sources, max_length=6)
    scramble(model, 0.5)
    found = own.rows(generate(model, sources, max_length=6, temperature=0))
    ids, scores = beam_search(model, sources, length_penalty=0, max_length=6)
    for source, sampled, best, score in zip(sources, found, own.rows(ids), scores, strict=True):
        assert sampled == own.greedy(lambda x, s=source: model((np.array([s]), x)), [2], 6)
        logits = model((np.array([source]), np.array([[2, *best[:-1]]])))
        assert float(score) == pytest.approx(own.log_probability(logits, best), abs=1e-4)


def test_a_tokenizer_of_another_library_is_named_as_such(tmp_path):
    theirs = type("Tokenizer", (), {"__module__": "tokenizers"})()
    message = r"keras_transformer.Tokenizer, but got a tokenizers.Tokenizer.*`Tokenizer.load`"
    with pytest.raises(InputError, match=message):
        export(Transformer(SIZE, **ONE_LAYER), theirs, tmp_path)


OPS_IN_THE_LOOP = """
from tensorflow.python.eager import context
from keras_transformer import beam_search
from keras_transformer.models import Transformer

model = Transformer(11, num_layers=1, hidden_dim=8, num_heads=2, intermediate_dim=6)
context.enable_run_metadata()
beam_search(model, [[5, 3]], max_length=3)
graphs = (g for f in context.export_run_metadata().function_graphs for g in f.partition_graphs)
print(*{node.op for graph in graphs for node in graph.node if "while" in node.name})
"""


@pytest.mark.slow
def test_the_search_hands_no_step_to_onednn_which_keeps_a_plan_for_each_shape():
    found = python(OPS_IN_THE_LOOP, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"})
    assert "While" in found and "Mkl" not in found
