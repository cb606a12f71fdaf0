"""Models as users write them, and decoding by repeated full passes to compare with."""

import keras
import numpy as np
from keras import ops

from keras_transformer.layers import DecoderBlock, EncoderBlock, PositionalEncoding, TokenEmbedding
from tests.helpers import array, scramble, softmax

SIZE, WIDTH, START, END = 11, 8, 2, 3
SOURCES = [[4, 3], [5, 6, 4, 7, 1, 3], [9, 6, 3]]


def ids_input(length=None, name=None):
    return keras.Input((length,), dtype="int32", name=name)


def wire(source, target, activation=None, learned_length=None):
    """The model that opens docs/layers.md."""
    embedding = TokenEmbedding(SIZE, WIDTH)
    positions = PositionalEncoding(learned_length=learned_length)
    memory = EncoderBlock(12, 2)(positions(embedding(source)))
    decoded = DecoderBlock(12, 2)(positions(embedding(target)), memory)
    return keras.layers.Dense(SIZE, activation)(decoded)


def functional(**options):
    inputs = ids_input(), ids_input()
    return lively(keras.Model(inputs, wire(*inputs, **options)))


def lively(model):
    """Random weights under which the likeliest id depends on the input, and is not 0, 2 or 3."""
    scramble(model, 0.3)
    bias = [w for w in model.weights if w.shape == (SIZE,)][-1]
    bias.assign(array(bias) - 3 * np.isin(np.arange(SIZE), [0, START]) - (np.arange(SIZE) == END))
    return model


class OwnPositions(keras.layers.Layer):
    """As in the Keras tutorials: it can tell only `length` positions apart."""

    def __init__(self, length):
        super().__init__()
        self.table, self.supports_masking = keras.layers.Embedding(length, WIDTH), True

    def build(self, shape):
        self.table.build()

    def call(self, x):
        return x + self.table(ops.arange(ops.shape(x)[1]))

    def compute_output_shape(self, shape):
        return shape


class Subclass(keras.Model):
    def __init__(self, keys=(0, 1), length=40):
        super().__init__()
        self.keys, self.embedding = keys, TokenEmbedding(SIZE, WIDTH)
        self.positions, self.head = OwnPositions(length), keras.layers.Dense(SIZE, "softmax")
        self.encoder, self.decoder = EncoderBlock(12, 2), DecoderBlock(12, 2)

    def call(self, inputs):
        source, target = (self.positions(self.embedding(inputs[key])) for key in self.keys)
        return self.head(self.decoder(target, self.encoder(source)))


def greedy(next_logits, prompt, max_length, end_id=END):
    """The likeliest id after `prompt`, again and again. `next_logits` takes one row of ids."""
    ids = list(prompt)
    while len(ids) < len(prompt) + max_length and end_id not in ids[len(prompt) :]:
        ids.append(int(array(next_logits(np.array([ids], "int32")))[0, -1].argmax()))
    return ids[len(prompt) :]


def log_probability(logits, labels):
    return np.log(softmax(array(logits)[0]))[range(len(labels)), labels].sum()


def rows(ids, end_id=END):
    """Each row up to its end id."""
    return [row[: [*row, end_id].index(end_id) + 1] for row in array(ids).tolist()]
