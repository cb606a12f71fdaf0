"""Functional models, wired at random from our layers and Keras's."""

import keras
import numpy as np
from keras import layers, ops

from keras_transformer.layers import (
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    FeedForward,
    LuongAttention,
    MultiHeadAttention,
    PositionalEncoding,
    TokenEmbedding,
)
from tests.helpers import scramble

WIDTH = 8


class RunningMean(layers.Layer):
    """A user's own layer, which reads earlier tokens."""

    def call(self, x):
        return ops.cumsum(x, axis=1) / ops.cumsum(ops.ones_like(x), axis=1)

    def compute_mask(self, x, mask=None):
        return mask


def nested(x, memory, options):
    inputs = keras.Input((None, WIDTH)), keras.Input((None, WIDTH))
    return keep_mask(keras.Model(inputs, DecoderBlock(12, 2, **options)(*inputs)))((x, memory))


def twice(x, memory, options):
    block = DecoderBlock(12, 2, **options)
    return block(block(x, memory), memory)


def keep_mask(layer):
    layer.supports_masking = True
    return layer


def summary(memory):
    return layers.GlobalAveragePooling1D()(memory)


# Each takes the target so far, the encoder's output, and options for a block.
WITH_A_CACHE = {
    "block": lambda x, memory, options: DecoderBlock(12, 2, **options)(x, memory),
    "stack": lambda x, memory, options: Decoder(2, 12, 2, **options)(x, memory),
    "no memory": lambda x, memory, options: DecoderBlock(12, 2, **options)(x),
    "causal encoder": lambda x, memory, options: EncoderBlock(12, 2)(x, use_causal_mask=True),
    "nested": nested,
    "shared": twice,
    "attention": lambda x, *_: MultiHeadAttention(2)(x, x, use_causal_mask=True),
    "cross": lambda x, memory, _: layers.LayerNormalization()(MultiHeadAttention(2)(x, memory)),
    "luong": lambda x, memory, _: LuongAttention("general")(x, memory)[0],
    "dense": lambda x, *_: keep_mask(keras.Sequential([layers.Dense(WIDTH), layers.Dropout(0.5)]))(
        x
    ),
    "feed-forward": lambda x, *_: layers.Add()([x, FeedForward(12)(x)]),
    "arithmetic": lambda x, *_: ops.tanh(x * 1.5 + np.arange(WIDTH, dtype="float32") / 8),
    "summary": lambda x, memory, _: layers.Add()([x, summary(memory)]),
}
WITHOUT = {
    "convolution": lambda x, *_: keep_mask(
        layers.Conv1D(WIDTH, 2, padding="causal", dilation_rate=5)
    )(x),
    "gru": lambda x, memory, _: layers.GRU(WIDTH, return_sequences=True)(
        x, initial_state=summary(memory)
    ),
    "own layer": lambda x, *_: RunningMean()(x),
}
OPTIONS = {
    "normalize_first": [False, True],
    "normalization": ["layer", "layer", "rms", "group", "batch"],
    "positions": [None, "rotary", "relative"],
    "sliding_window": [None, 3],
    "num_key_value_heads": [None, 1],
    "activation": ["relu", "swiglu"],
    "use_bias": [True, False],
}


def wired(seed, size, parts=None):
    """A model with `size` ids, and whether it can have a cache. The seed picks the rest."""
    generator = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)

    def pick(choices):
        return choices[generator.integers(len(choices))]

    if parts is None:
        parts = [pick(["block", "stack", "shared"]), pick([*WITH_A_CACHE, *WITHOUT])]
        generator.shuffle(parts)
    dtype, options = pick(["int32", "int64", "float32"]), {k: pick(v) for k, v in OPTIONS.items()}
    source, target = (keras.Input((None,), dtype=dtype, name=name) for name in ("words", "so_far"))
    embedding = TokenEmbedding(size, WIDTH)
    positions = PositionalEncoding(learned_length=pick([None, 64]))
    table = pick([embedding, layers.Embedding(size, WIDTH, mask_zero=True)])
    memory = pick([EncoderBlock(12, 2), Encoder(1, 12, 2)])(positions(table(source)))
    x = positions(embedding(target))
    for part in parts:
        x = (WITH_A_CACHE | WITHOUT)[part](x, memory, options)
    heads = [embedding.logits, layers.Dense(size), layers.Dense(size, "softmax")]
    heads.append(lambda x: layers.Activation("softmax")(layers.Dense(size)(x)))
    inputs = pick([(source, target), [source, target], {"words": source, "so_far": target}])
    model = scramble(keras.Model(inputs, pick(heads)(x)), 0.3)
    return model, not set(parts) & set(WITHOUT)


def log_probabilities(model, source, target):
    """One full pass over one row, whatever form the model's inputs and outputs have."""
    sides = {"words": np.array([source], "int32"), "so_far": np.array([target], "int32")}
    inputs = keras.tree.map_structure(lambda x: sides[x.name], model.input)
    outputs = ops.convert_to_numpy(model(inputs))[0].astype("float64")
    if outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1):
        return np.log(outputs)
    return outputs - np.log(np.exp(outputs).sum(-1, keepdims=True))
