"""The `generate` signature, of translators, language models and models of features."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_transformer import Tokenizer, Translator, beam_search, export, generate
from keras_transformer.errors import InputError
from keras_transformer.exporting import signatures
from keras_transformer.exporting.saved_model import task_of
from keras_transformer.layers import DecoderBlock, TokenEmbedding
from keras_transformer.models import LanguageModel, Transformer
from keras_transformer.translation import loading
from tests.exporting.stock import served
from tests.exporting.test_own_models import WORDS, without_unknown
from tests.helpers import SMALL, normal, scramble, softmax
from tests.models import own

DEFAULTS = {"max_length": [8], "temperature": [1.0], "top_k": [0], "top_p": [1.0], "seed": [7]}
GREEDY = DEFAULTS | {"temperature": [0.0]}


def sampler(graph):
    def sample(texts, **options):
        found = signatures.call(graph.signatures, "generate", DEFAULTS | options | {"text": texts})
        return [text.decode() for text in found["text"]]

    return sample


def language_model(size):
    blocks = [TokenEmbedding(size, 8), DecoderBlock(12, 2, positions="rotary")]
    return scramble(keras.Sequential([own.ids_input(), *blocks, keras.layers.Dense(size)]), 0.3)


def test_a_translator_samples_alike_in_any_batch_and_keeps_its_spans(demo_run, translator, unseen):
    sample, texts = sampler(loading.LoadedModel(loading.find(demo_run))), [e.source for e in unseen]
    hot = {"temperature": [2.0], "max_length": [0]}
    together = sample(texts[:6], **hot)
    assert [sample([text], **hot)[0] for text in texts[:6]] == together
    assert len({*sample([texts[0]] * 8, **hot, seed=range(8))}) > 4
    greedy = translator.translate(texts[:6], beam_size=1)
    assert sample(texts[:6], **hot, top_k=[1]) == greedy != together
    assert sample(["the dog sees {name}\n42"], **hot)[0].count("{name}") == 1


@pytest.mark.slow
def test_a_language_model_continues_a_text(tokenizer, tmp_path):
    model = language_model(tokenizer.vocabulary_size)
    is_byte = np.array([name.startswith("<") for name in tokenizer.piece_names()])
    model.weights[-1].assign_sub(5.0 * is_byte)
    export(model, tokenizer, tmp_path)
    run, prompts = served(tmp_path, model), ["the small dog", "", "a ca"]

    rows = [[tokenizer.start_id, *ids[:-1]] for ids in tokenizer.encode(prompts)]
    new = own.rows(generate(model, rows, max_length=8, temperature=0))
    found = run("generate", text=prompts, **GREEDY)
    assert list(map(str.__add__, prompts, found["text"])) == [
        tokenizer.decode(row + ids) for row, ids in zip(rows, new, strict=True)
    ]
    assert found["truncated"] == [tokenizer.end_id not in ids for ids in new]
    assert run("serving_default", text=prompts[:1])["text"][0].startswith(found["text"][0])

    hot = DEFAULTS | {"temperature": [50.0]}  # so that it writes bytes, which must be UTF-8
    together = run("generate", text=prompts, **hot)["text"]
    assert [run("generate", text=[text], **hot)["text"][0] for text in prompts] == together
    assert run("generate", text=np.array([], object), **hot)["text"] == []
    for inputs, message in (
        ({"top_p": [0.0]}, "`top_p` must be"),
        ({"temperature": [np.nan]}, "`temperature` must be"),
        ({"seed": [1, 2]}, "one value, or one for each"),
        ({"text": ["a " * 3000]}, "limit of 2048 pieces"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            run("generate", **DEFAULTS | {"text": prompts} | inputs)
    with pytest.raises(InputError, match="needs a translator, but the model is a language model"):
        Translator.load(tmp_path)


@pytest.mark.slow
def test_a_language_model_of_code_writes_its_layout():
    code = "if ready:\n    go()\n\n\tstop()"
    tokenizer = Tokenizer.train([code], 300)
    model = LanguageModel(tokenizer.vocabulary_size, **SMALL | {"num_layers": 1}, dropout=0.0)
    ids = np.array([[tokenizer.start_id, *tokenizer.encode(code)]])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, jit_compile=False)
    for _ in range(120):
        model.train_on_batch(ids[:, :-1], ids[:, 1:])
    prompts = ["", "if", "if ", "if ready:\n", "if ready:\n  ", "if ready:\n    "]
    written = sampler(task_of(model, tokenizer))(prompts, **GREEDY | {"max_length": [30]})
    assert [prompt + rest for prompt, rest in zip(prompts, written, strict=True)] == [code] * 6


def test_characters_are_drawn_as_often_as_the_model_says():
    layer = keras.layers.TextVectorization(
        standardize=None, split="character", vocabulary=[*"ab \n"]
    )
    model = language_model(6)
    sample = sampler(task_of(model, Tokenizer.from_keras(layer)))
    drawn = sample(["a\nb "] * 4000, seed=range(4000), max_length=[1])
    expected = softmax(np.array(model(np.array([[2, 5, 3, 4]])))[0, -1, 2:])
    np.testing.assert_allclose([drawn.count(c) / 4000 for c in "ab \n"], expected, atol=0.03)
    assert len(sample(["a"], max_length=[20])[0]) == 20
    with pytest.raises(InputError, match="must not be empty"):
        sample([""])


@pytest.mark.slow
def test_a_model_of_features_is_served_from_floats(tmp_path):
    features, target = keras.Input((None, 3)), own.ids_input()
    memory = keras.layers.Conv1D(8, 2)(features)
    decoded = DecoderBlock(12, 2, positions="rotary")(TokenEmbedding(own.SIZE, 8)(target), memory)
    model = keras.Model((features, target), keras.layers.Dense(own.SIZE)(decoded))
    export(without_unknown(own.lively(model)), WORDS, tmp_path)
    run, batch = served(tmp_path, model), 3 * normal(4, 5, 3)

    expected = WORDS.decode(generate(model, batch, max_length=8, temperature=0))
    assert run("generate", features=batch, **GREEDY)["text"] == expected
    expected = WORDS.decode(beam_search(model, batch, max_length=256)[0])
    assert run("serving_default", features=batch)["translation"] == expected
    together = run("generate", features=batch, **DEFAULTS)["text"]
    assert run("generate", features=batch[2:], **DEFAULTS)["text"] == together[2:]
    with pytest.raises(tf.errors.InvalidArgumentError, match="NaN"):
        run("serving_default", features=batch * np.nan)


@pytest.mark.slow
def test_our_own_language_model_and_transformer_of_features_sample_as_generate_does():
    model = without_unknown(scramble(LanguageModel(own.SIZE, **SMALL, output_bias=True), 0.3))
    model.logit_bias.assign_sub(50.0 * np.isin(np.arange(own.SIZE), [0, own.START]))
    new = WORDS.decode(generate(model, [[2, 4, 5], [2, 6]], max_length=8, temperature=0))
    found = sampler(task_of(model, WORDS))(["a b ", "c"], temperature=[0.0])
    assert found == [new[0], f" {new[1]}".rstrip()]

    model = without_unknown(
        own.lively(Transformer(own.SIZE, **SMALL, source_dim=3, output_bias=True))
    )
    graph, batch = task_of(model, WORDS), normal(2, 4, 3)
    padded = np.pad(batch, [[0, 0], [0, 2], [0, 0]])
    first, second = (graph.signatures["generate"](x, **DEFAULTS)["text"] for x in (batch, padded))
    assert first.numpy().tolist() == second.numpy().tolist() and all(first.numpy())
