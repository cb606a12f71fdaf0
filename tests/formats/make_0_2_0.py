"""Makes the archives in 0.2.0/: files as that release (commit f7b1857) stored them.

It runs only with that commit's package on the path, and is kept as the record of what they hold:

    TF_ENABLE_ONEDNN_OPTS=0 python make_0_2_0.py models|runs|exports
"""

import functools
import json
import shutil
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import keras
import make_0_1_0 as before
import numpy as np
import tensorflow as tf
from make_0_1_0 import PAIRS, SEGMENTS, SMALL, SOURCE, TARGET, embed, functional, scramble

import keras_transformer as kt
from keras_transformer import layers
from keras_transformer.models import LanguageModel, RecurrentSeq2Seq, Transformer
from keras_transformer.pretrained.importer import import_checkpoint

TEXTS = [*(text for pair in PAIRS for text in pair), "m² 🐕", "two\nlines,\ta tab  and  spaces", ""]
FEATURES = np.round(before.RANDOM.normal(size=(4, 6, 3)), 2) * (np.arange(6) < 4)[:, None]

TRANSFORMERS = before.TRANSFORMERS | {
    "unscaled": {"scale": False, "positions": "rotary", "rotary_base": 50}
    | {"activation": "gelu_tanh", "count_padding": True},
    "pads-with-its-end": {"pad_id": 3, "end_id": 3},
}
LANGUAGE_MODELS = {
    "plain": {},
    "gpt": {"positions": "learned", "learned_length": 9, "normalize_first": True, "scale": False}
    | {"pad_id": None, "start_id": None, "end_id": None, "activation": "gelu_tanh"},
    "llama": {"positions": "rotary", "normalization": "rms", "normalize_first": True}
    | {"num_key_value_heads": 1, "use_bias": False, "activation": "swiglu", "tie_output": False},
    "relative": {"positions": "relative", "sliding_window": 2, "output_bias": True},
    "pads-with-its-end": {"pad_id": 3, "end_id": 3},
}


def stacks(source, target):
    embedding = layers.TokenEmbedding(12, 8)
    memory = layers.Encoder(2, 6, 2, positions="learned", learned_length=9)(embedding(source))
    options = {"positions": "relative", "normalize_first": True, "dropout": 0.1}
    x, own, cross = layers.Decoder(2, 6, 2, **options)(
        embedding(target), memory, return_attention_scores=True
    )
    return [embedding.logits(x), memory, own[0], cross[1]]


def found_again(ids):
    x = layers.Encoder(1, 6, 2, positions="sinusoidal")(embed(ids) * 0.5)
    return layers.Decoder(1, 6, 2, positions="rotary")(x + 0.25, use_causal_mask=False)


def declared_unmasked(ids):
    x = keras.layers.Conv1D(8, 3, padding="same")(embed(ids))
    return layers.EncoderBlock(6, 2)(x, mask=False)


def lost_in_a_nested_model(ids):
    inner = keras.Input((None, 8))
    return keras.Model(inner, layers.EncoderBlock(6, 2)(inner + 0.5))(embed(ids))


def flattened(ids):
    """Its outputs at padding reach its result."""
    x = layers.Encoder(1, 6, 2, positions="sinusoidal", normalize_first=True)(embed(ids))
    return keras.layers.Dense(3)(keras.layers.Reshape((48,))(x))


def given_positions(ids, positions):
    x = layers.PositionalEncoding()(embed(ids), positions=positions)
    return layers.EncoderBlock(6, 2, positions="rotary")(x, positions=positions)


def dense_head(source, target):
    memory = layers.EncoderBlock(6, 2)(embed(source))
    return keras.layers.Dense(12, name="output")(layers.DecoderBlock(6, 2)(embed(target), memory))


def tied_head(source, target):
    embedding = layers.TokenEmbedding(12, 8)
    memory = layers.Encoder(1, 6, 2)(embedding(source))
    return embedding.logits(layers.Decoder(1, 6, 2)(embedding(target), memory))


def classifier(ids):
    pooled = keras.layers.GlobalAveragePooling1D()(layers.EncoderBlock(6, 2)(embed(ids)))
    return keras.layers.Dense(3)(pooled)


def from_text(tokenizer):
    text = keras.Input((), dtype="string")
    ids = tokenizer(text)
    x = layers.TokenEmbedding(tokenizer.vocabulary_size, 4)(ids)
    return keras.Model(text, [ids, layers.EncoderBlock(6, 2)(x)])


def word_tokenizer():
    words = keras.layers.TextVectorization(output_sequence_length=8)
    words.adapt([f"sos {text} eos" for text in TEXTS[:8]])
    return kt.Tokenizer.from_keras(words, start="sos", end="eos")


def make_models(folder):
    calls = {}

    def store(name, model, *inputs):
        model.save(folder / f"{name}.keras")
        outputs = [keras.tree.flatten(model(x[0] if len(x) == 1 else x)) for x in inputs]
        as_lists = keras.tree.map_structure(lambda x: np.array(x).tolist(), (inputs, outputs))
        calls[name] = [{"inputs": x, "outputs": y} for x, y in zip(*as_lists, strict=True)]

    packed = {key: np.array(rows) for key, rows in before.PACKED.items()}
    packed_texts = {key.removeprefix("target_"): x for key, x in packed.items() if "target" in key}
    for name, options in TRANSFORMERS.items():
        model = scramble(Transformer(12, **SMALL | options))
        store(f"transformer-{name}", model, (SOURCE, TARGET), packed)
    model = scramble(Transformer(12, **SMALL, source_dim=3))
    store("transformer-features", model, (FEATURES.astype("float32"), TARGET))
    for name, options in LANGUAGE_MODELS.items():
        model = scramble(LanguageModel(12, **SMALL | options))
        store(f"language-{name}", model, (TARGET,), packed_texts)
    for name, options in before.RECURRENT.items():
        model = scramble(RecurrentSeq2Seq(12, hidden_dim=6, embedding_dim=4, **options))
        store(f"recurrent-{name}", model, (SOURCE, TARGET))
    pairwise = before.translator, before.attentions, before.recurrent_attentions, stacks
    for wire in pairwise:
        store(wire.__name__, scramble(functional(wire, 2)), (SOURCE, TARGET))
    for wire in (before.segments, given_positions):
        store(wire.__name__, scramble(functional(wire, 2)), (SOURCE, SEGMENTS))
    for wire in (found_again, declared_unmasked, lost_in_a_nested_model, flattened):
        store(wire.__name__, scramble(functional(wire)), (SOURCE,))
    for make in (before.sequential, before.unmasked):
        store(make.__name__, scramble(make()), (SOURCE,))

    changes = {
        "int8": lambda model: model.quantize("int8"),
        "int4": lambda model: model.quantize("int4"),
        "frozen": lambda model: setattr(model.get_layer(index=-1), "trainable", False),
    }
    for name, change in changes.items():
        for kind, model in (("transformer", Transformer(12, **SMALL)), ("stacks", None)):
            model = scramble(model or functional(stacks, 2))
            change(model)
            store(f"{kind}-{name}", model, (SOURCE, TARGET))
    for name in ("lora", "int8-lora"):
        model = scramble(Transformer(12, **SMALL))
        if name != "lora":
            model.quantize("int8")
        model.enable_lora(2)
        for weight in model.trainable_weights:
            weight.assign(np.round(before.RANDOM.normal(0, 0.2, weight.shape), 2))
        model.save(folder / f"transformer-{name}.keras")  # which merges the two factors
        model = keras.saving.load_model(folder / f"transformer-{name}.keras")
        store(f"transformer-{name}", model, (SOURCE, TARGET))

    tokenizers = {"pieces": kt.Tokenizer.train(TEXTS, 300), "words": word_tokenizer()}
    tokenizers["prefixed"] = tokenizers["pieces"].replace(task_prefix="a dog: ")
    for name, tokenizer in tokenizers.items():
        model = scramble(from_text(tokenizer))
        model.save(folder / f"text-{name}.keras")
        outputs = [np.array(x).tolist() for x in model(tf.constant(TEXTS))]
        calls[f"text-{name}"] = [{"inputs": [TEXTS], "outputs": outputs}]
    tokenizers["prefixed"].save(folder / "tokenizer.model")
    ids = tokenizers["prefixed"].encode(TEXTS)
    tokenized = {"texts": TEXTS, "ids": ids, "decoded": tokenizers["prefixed"].decode(ids)}

    # Models in the middle of `fit`, and what two more updates make of them.
    x, trained = (SOURCE[[0, 3]], TARGET[[0, 3]]), {}
    shifted = np.array([[8, 9, 3, 0, 0], [9, 8, 7, 6, 3]])
    by_hand = np.array([[8, 9, 0, 0, 0], [9, 8, 7, 6, 0]])  # padding one step before the mask's
    for name, (model, inputs, y) in {
        "transformer": (Transformer(12, **SMALL, dropout=0.0, normalize_first=True), x, shifted),
        "language": (LanguageModel(12, **SMALL, dropout=0.0), x[1:], by_hand),
        "dense-head": (functional(dense_head, 2), x, by_hand),
        "tied-head": (functional(tied_head, 2), x, by_hand),
        "classifier": (functional(classifier), x[:1], np.array([0, 2])),
    }.items():
        scramble(model).compile(
            kt.make_optimizer(model, 10, learning_rate=0.02, epsilon=1e-4),
            kt.losses.LabelSmoothingLoss(0.2),
            metrics=[kt.metrics.Perplexity(), kt.metrics.TokenAccuracy()],
            jit_compile=False,
        )
        batch = inputs if len(inputs) > 1 else inputs[0]
        model.fit(batch, y, epochs=2, shuffle=False, verbose=0)
        store(f"compiled-{name}", model, inputs)
        history = model.fit(batch, y, epochs=2, shuffle=False, verbose=0).history
        logits = np.array(model(batch)).tolist()
        trained[f"compiled-{name}"] = {"labels": y.tolist(), "history": history, "logits": logits}

    keras.saving.load_model(folder / "transformer-paper.keras").save_weights(
        folder / "transformer-paper.weights.h5"
    )
    for name, value in {"calls": calls, "trained": trained, "tokenized": tokenized}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


def make_runs(folder):
    validation = [(f"{source}.", target) for source, target in PAIRS]
    train = functools.partial(before.train, validation_pairs=validation)
    expected = {"validation": validation}
    for name, options in before.RUNS.items():
        stopped, finished = folder / f"{name}-stopped", folder / f"{name}-finished"
        train(stopped, stop_at=30 if name == "muon" else 40, **options)
        train(shutil.copytree(stopped, finished), **options)
        expected[name] = {"options": options, **before.answers(finished)}
    shutil.rmtree(folder / "adam-finished" / "saved_model")  # one serves for both

    options = {"settings": {"epochs": 1, "batch_tokens": 160, "precision": "float32"}}
    tuned = folder / "tuned-stopped"
    train(tuned, stop_at=5, init_from=folder / "muon-finished", **options)
    expected["tuned"] = {"options": options}

    tokenizer = kt.Tokenizer.train([text for pair in PAIRS for text in pair], 300)
    tokenizer.save(folder / "tokenizer.model")
    expected["tokenizer"] = {"texts": TEXTS, "ids": tokenizer.encode(TEXTS)}

    with tempfile.TemporaryDirectory(prefix="marian") as checkpoint:
        before.write_marian(Path(checkpoint), folder / "tokenizer.model")
        import_checkpoint(checkpoint, folder / "marian-imported")
    expected["marian"] = before.answers(folder / "marian-imported")
    (folder / "expected.json").write_text(json.dumps(expected))


def make_exports(folder):
    tokenizer, words = kt.Tokenizer.train(TEXTS, 300), word_tokenizer()
    size = tokenizer.vocabulary_size

    def own(source, target):
        embedding = layers.TokenEmbedding(words.vocabulary_size, 8)
        memory = layers.Encoder(1, 6, 2, positions="sinusoidal")(embedding(source))
        x = layers.Decoder(1, 6, 2, positions="sinusoidal")(embedding(target), memory)
        return keras.layers.Dense(words.vocabulary_size)(x)

    texts = {"text": tf.constant(["a dog", "two birds. I go <b>home</b>"])}
    features = {"features": tf.constant(FEATURES[:2], tf.float32)}
    expected = {}
    for name, (model, pieces, prose, inputs) in {
        "prose": (Transformer(size, **SMALL), tokenizer, True, texts),
        "own": (functional(own, 2), words, False, texts),
        "language": (LanguageModel(size, **SMALL, positions="rotary"), tokenizer, None, texts),
        "features": (Transformer(size, **SMALL, source_dim=3), tokenizer, None, features),
    }.items():
        kt.export(scramble(model), pieces, folder / name, prose=prose)
        loaded = tf.saved_model.load(folder / name)
        outputs = loaded.signatures["serving_default"](**inputs)
        expected[name] = {"inputs": plain(inputs), "outputs": plain(outputs)}
    (folder / "expected.json").write_text(json.dumps(expected))


def plain(tensors):
    def as_list(x):
        values = x.numpy().tolist()
        return [text.decode() for text in values] if x.dtype == tf.string else values

    return {name: as_list(x) for name, x in tensors.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # some of these models lose their masks on purpose
    keras.utils.set_random_seed(0)
    kind = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        {"models": make_models, "runs": make_runs, "exports": make_exports}[kind](Path(scratch))
        with tarfile.open(before.HERE / "0.2.0" / f"{kind}.tar.xz", "w:xz") as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
