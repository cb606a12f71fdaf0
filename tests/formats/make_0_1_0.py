"""Makes the archives in 0.1.0/: files as that release (commit 6fe9e63) stored them.

It runs only with that commit's package on the path, and is kept as the record of what they hold:

    python make_0_1_0.py models|runs
"""

import json
import shutil
import signal
import sys
import tarfile
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceProcessor

import keras_transformer as kt
from keras_transformer import layers
from keras_transformer.data import read_table
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.training.epochs import Epochs

HERE = Path(__file__).parent
PAIRS = list(read_table(HERE / "pairs.tsv"))
RANDOM = np.random.default_rng(0)

# Padded on the right, on the left, in the middle, and not at all.
SOURCE = np.array([[5, 6, 7, 3, 0, 0], [0, 0, 8, 9, 4, 3], [5, 0, 7, 8, 3, 0], [4, 5, 6, 7, 8, 3]])
TARGET = np.array([[2, 8, 9, 0, 0], [0, 0, 2, 5, 6], [2, 4, 0, 6, 0], [2, 9, 8, 7, 6]])
PACKED = {
    "source_ids": [[5, 6, 3, 7, 3, 0]],
    "source_segments": [[1, 1, 1, 2, 2, 0]],
    "source_positions": [[0, 1, 2, 0, 1, 0]],
    "target_ids": [[2, 8, 2, 9, 4, 0, 0]],
    "target_segments": [[1, 1, 2, 2, 2, 0, 0]],
    "target_positions": [[0, 1, 0, 1, 2, 0, 0]],
}
SEGMENTS = np.array(
    [[1, 1, 2, 2, 0, 0], [0, 0, 1, 1, 1, 2], [1, 1, 1, 2, 2, 0], [1, 2, 2, 3, 3, 3]]
)

SMALL = {"num_layers": 1, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 6}
TRANSFORMERS = {
    "paper": {},
    "learned": {"positions": "learned", "learned_length": 9, "normalize_first": True}
    | {"target_vocabulary_size": 11, "activation": "gelu", "num_decoder_layers": 2},
    "rotary": {"positions": "rotary", "num_key_value_heads": 1, "sliding_window": 3}
    | {"normalization": "group", "activation": "swiglu", "attention_dropout": 0.1, "dropout": 0.0},
    "relative": {"positions": "relative", "normalization": "rms", "normalize_first": True}
    | {"use_bias": False, "key_dim": 3, "activation": "geglu", "layer_norm_epsilon": 1e-2}
    | {"num_layers": 2, "tie_output": False, "start_id": 0, "end_id": 1, "attention_dropout": 0.1},
    "batch": {"normalization": "batch", "activation": "reglu", "output_bias": True}
    | {"pad_id": 9, "start_id": 9, "end_id": 0},
    "batch-first": {"normalization": "batch", "normalize_first": True, "output_bias": True}
    | {"tie_output": False, "target_vocabulary_size": 11},
}
RECURRENT = {
    "none": {"attention": None, "dropout": 0.0},
    "bahdanau": {"attention": "bahdanau", "target_vocabulary_size": 11},
    "dot": {"attention": "dot", "pad_id": 1, "start_id": 4, "end_id": 5},
    "general": {"attention": "general"},
    "concat": {"attention": "concat"},
}


def functional(wire, inputs=1):
    ids = [keras.Input((None,), dtype="int32") for _ in range(inputs)]
    return keras.Model(ids if inputs > 1 else ids[0], wire(*ids))


def embed(ids, width=8):
    return layers.TokenEmbedding(12, width)(ids)


def translator(source, target):
    memory = layers.EncoderBlock(6, 2)(layers.PositionalEncoding()(embed(source)))
    x = layers.PositionalEncoding(learned_length=9)(embed(target))
    x = layers.DecoderBlock(6, 2, normalization="batch", dropout=0.1)(x, memory)
    return keras.layers.Dense(12)(x)


def attentions(source, target):
    memory, x = embed(source, 6), embed(target)
    attention = layers.MultiHeadAttention
    x = attention(2, 4, positions="rotary", sliding_window=2)(x, x, use_causal_mask=True)
    x = attention(4, num_key_value_heads=2, positions="relative", use_bias=False)(x, x)
    x = layers.FeedForward(6, activation="swiglu", use_bias=False)(x)
    x, weights = attention(2, dropout=0.1, kernel_initializer="he_normal")(
        x, memory, return_attention_scores=True
    )
    return [layers.FeedForward(6)(x), weights]


def recurrent_attentions(source, target):
    memory, x = embed(source), embed(target)
    kinds = [layers.BahdanauAttention(5), *map(layers.LuongAttention, ("dot", "general", "concat"))]
    return [output for layer in kinds for output in layer(x, memory)]


def segments(ids, segment_ids):
    x = layers.EncoderBlock(6, 2, positions="rotary")(embed(ids), segment_ids=segment_ids)
    return layers.DecoderBlock(6, 2)(x, segment_ids=segment_ids)


def lost_by_scale(ids):
    return layers.EncoderBlock(6, 2)(layers.PositionalEncoding()(embed(ids) * 0.5))


def lost_by_add(source, target):
    def both(ids):
        return keras.layers.Add()([embed(ids), keras.layers.Embedding(12, 8)(ids)])

    return layers.DecoderBlock(6, 2)(both(target), both(source))


def lost_by_lstm(ids):
    x, state, _ = keras.layers.LSTM(8, return_sequences=True, return_state=True)(embed(ids))
    y = keras.layers.LSTM(8, return_sequences=True)(embed(ids))
    return [
        layers.MultiHeadAttention(2)(y, y),
        *layers.BahdanauAttention(5)(state, x),
        *layers.LuongAttention()(y, x * 2.0),
    ]


def sequential():
    options = {
        "key_dim": 4,
        "attention_dropout": 0.1,
        "layer_norm_epsilon": 1e-2,
        "use_bias": False,
    }
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.TokenEmbedding(12, 8),
            layers.PositionalEncoding(),
            layers.EncoderBlock(6, 2, normalization="rms", positions="relative", **options),
            layers.EncoderBlock(6, 2, normalization="batch", sliding_window=2, activation="gelu"),
            layers.DecoderBlock(6, 2, normalization="group", normalize_first=True, dropout=0.1),
            layers.DecoderBlock(
                6, 2, positions="rotary", num_key_value_heads=1, activation="geglu"
            ),
        ]
    )


def unmasked():
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.TokenEmbedding(12, 8, pad_id=None),
            layers.PositionalEncoding(learned_length=6),
            layers.EncoderBlock(6, 2),
        ]
    )


def scramble(model):
    """Move every weight off its starting value, by steps that compress well."""
    for weight in model.weights:
        value = weight.numpy() + RANDOM.normal(0, 0.2, weight.shape)
        weight.assign(np.round(32 * (abs(value) if "variance" in weight.name else value)) / 32)
    return model


def attribute_paths(layer, prefix=""):
    for name, value in vars(layer).items():
        name = name.replace("_kernel", "kernel")
        items = enumerate(value) if isinstance(value, list) else [(None, value)]
        for index, item in [] if name.startswith("_") else items:
            path = prefix + name + ("" if index is None else f".{index}")
            if isinstance(item, keras.Variable):
                yield id(item), path
            elif isinstance(item, keras.Layer | keras.random.SeedGenerator):
                yield from attribute_paths(item, f"{path}.")


def order_of_creation(model):
    """The order in which a run's checkpoints held this model's variables."""
    paths = dict(reversed(list(attribute_paths(model))))
    seeds = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    return {"weight": [paths[id(v)] for v in model.weights], "seed": [paths[id(v)] for v in seeds]}


def make_models(folder):
    calls, orders = {}, {}

    def store(name, model, *inputs):
        model.save(folder / f"{name}.keras")
        outputs = [keras.tree.flatten(model(x[0] if len(x) == 1 else x)) for x in inputs]
        listed = keras.tree.map_structure(lambda x: np.array(x).tolist(), (inputs, outputs))
        calls[name] = [{"inputs": x, "outputs": y} for x, y in zip(*listed, strict=True)]

    packed = {key: np.array(rows) for key, rows in PACKED.items()}
    for name, options in TRANSFORMERS.items():
        model = scramble(Transformer(12, **SMALL | options))
        store(f"transformer-{name}", model, (SOURCE, TARGET), packed)
        orders[f"transformer-{name}"] = order_of_creation(model)
    for name, options in RECURRENT.items():
        model = scramble(RecurrentSeq2Seq(12, hidden_dim=6, embedding_dim=4, **options))
        store(f"recurrent-{name}", model, (SOURCE, TARGET))
        orders[f"recurrent-{name}"] = order_of_creation(model)
    for wire in (translator, attentions, recurrent_attentions, lost_by_add):
        store(wire.__name__, scramble(functional(wire, 2)), (SOURCE, TARGET))
    store("segments", scramble(functional(segments, 2)), (SOURCE, SEGMENTS))
    for wire in (lost_by_scale, lost_by_lstm):
        store(wire.__name__, scramble(functional(wire)), (SOURCE,))
    for make in (sequential, unmasked):
        store(make.__name__, scramble(make()), (SOURCE,))

    # Models in the middle of `fit`, and what two more updates make of them.
    x, y, trained = (
        (SOURCE[[0, 3]], TARGET[[0, 3]]),
        np.array([[8, 9, 3, 0, 0], [9, 8, 7, 6, 3]]),
        {},
    )
    for name, model in {
        "compiled-transformer": Transformer(12, **SMALL, dropout=0.0, normalize_first=True),
        "compiled-functional": functional(
            lambda source, target: keras.layers.Dense(12)(
                layers.DecoderBlock(6, 2)(embed(target), layers.EncoderBlock(6, 2)(embed(source)))
            ),
            2,
        ),
    }.items():
        scramble(model).compile(
            keras.optimizers.Adam(kt.schedules.WarmupSchedule(8, 10, 0.5), epsilon=1e-4),
            kt.losses.LabelSmoothingLoss(0.2),
            metrics=[kt.metrics.Perplexity(), kt.metrics.TokenAccuracy()],
            jit_compile=False,
        )
        model.fit(x, y, epochs=2, shuffle=False, verbose=0)
        store(name, model, x)
        history = model.fit(x, y, epochs=2, shuffle=False, verbose=0).history
        trained[name] = {
            "labels": y.tolist(),
            "history": history,
            "logits": np.array(model(x)).tolist(),
        }

    keras.saving.load_model(folder / "transformer-paper.keras").save_weights(
        folder / "transformer-paper.weights.h5"
    )
    for name, value in {"calls": calls, "orders": orders, "trained": trained}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


RUN = {"vocabulary_size": 300, "batch_tokens": 160, "epochs": 3, "warmup_steps": 5}
RUN |= {"precision": "float32", "learning_rate": 0.02}
RUNS = {
    "muon": {
        "preset": "tiny",
        "settings": RUN | SMALL | {"hidden_dim": 16, "intermediate_dim": 24, "softmax_size": 200},
    },
    "adam": {
        "preset": "rnnsearch",
        "settings": RUN
        | {"hidden_dim": 12, "embedding_dim": 8, "optimizer": "adam", "export": "average"}
        | {"target_vocabulary_size": 290},
    },
}


def train(out, stop_at=None, validation_pairs=PAIRS, **options):
    original = Epochs.on_train_batch_end

    def after_update(self, batch, logs=None):
        if self._progress.step + 1 == stop_at:
            signal.raise_signal(signal.SIGINT)
        original(self, batch, logs)

    with mock.patch.object(Epochs, "on_train_batch_end", after_update), suppress(KeyboardInterrupt):
        kt.train(PAIRS * 50, out, validation_pairs=validation_pairs, **options)
    shutil.rmtree(out / "logs")


def answers(path):
    sources, targets = map(list, zip(*PAIRS, strict=True))
    translator = kt.Translator.load(path)
    scores = [float(score) for score in translator.score(sources, targets)]
    return {"translations": translator.translate(sources), "scores": scores}


def write_marian(folder, tokenizer):
    """A checkpoint of random weights whose pad row is zeros, as in the published ones."""
    pieces = SentencePieceProcessor(model_file=str(tokenizer))
    texts = [pieces.id_to_piece(index) for index in range(4, pieces.get_piece_size())]
    ids = {text: index for index, text in enumerate(["</s>", "<unk>", *texts, "<pad>"])}
    pad, tensors = len(ids) - 1, {}
    config = {"model_type": "marian", "d_model": 8, "vocab_size": len(ids), "scale_embedding": True}
    config |= {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0}
    for side in ("encoder", "decoder"):
        config |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 6}
        shapes = {"fc1": (6, 8), "fc2": (8, 6), "final_layer_norm": (8,)}
        for attention in ("self_attn", "encoder_attn")[: 1 + (side == "decoder")]:
            shapes |= {f"{attention}.{name}_proj": (8, 8) for name in ("q", "k", "v", "out")}
            shapes[f"{attention}_layer_norm"] = (8,)
        for name, shape in shapes.items():
            tensors[f"model.{side}.layers.0.{name}.weight"] = RANDOM.normal(0, 0.5, shape)
            tensors[f"model.{side}.layers.0.{name}.bias"] = RANDOM.normal(0, 0.1, shape[0])
    real = np.arange(len(ids)) != pad
    tensors["model.shared.weight"] = RANDOM.normal(0, 0.5, (len(ids), 8)) * real[:, None]
    tensors["final_logits_bias"] = RANDOM.normal(-4, 1, (1, len(ids))) * real
    save_file({k: v.astype("float32") for k, v in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"activation_function": "swish"}))
    (folder / "vocab.json").write_text(json.dumps(ids))
    for name in ("source.spm", "target.spm"):
        shutil.copy(tokenizer, folder / name)


def make_runs(folder):
    from keras_transformer.pretrained.importer import import_checkpoint  # as it was then

    expected = {}
    for name, options in RUNS.items():
        stopped, finished = folder / f"{name}-stopped", folder / f"{name}-finished"
        train(stopped, stop_at=30 if name == "muon" else 40, **options)
        train(shutil.copytree(stopped, finished), **options)
        expected[name] = {"options": options, **answers(finished)}
    shutil.rmtree(folder / "adam-finished" / "saved_model")  # one serves for both

    options = {"settings": {"epochs": 1, "batch_tokens": 160, "precision": "float32"}}
    train(folder / "tuned-stopped", stop_at=5, init_from=folder / "muon-finished", **options)
    expected["tuned"] = {"options": options}

    tokenizer = kt.Tokenizer.train([text for pair in PAIRS for text in pair], 300)
    tokenizer.save(folder / "tokenizer.model")
    texts = [*PAIRS[0], "m² 🐕"]
    expected["tokenizer"] = {"texts": texts, "ids": tokenizer.encode(texts)}

    with tempfile.TemporaryDirectory(prefix="marian") as checkpoint:
        write_marian(Path(checkpoint), folder / "tokenizer.model")
        import_checkpoint(checkpoint, folder / "marian-imported")
    expected["marian"] = answers(folder / "marian-imported")
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # some of these models lose their masks on purpose
    keras.utils.set_random_seed(0)
    kind = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        {"models": make_models, "runs": make_runs}[kind](Path(scratch))
        with tarfile.open(HERE / "0.1.0" / f"{kind}.tar.xz", "w:xz") as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
