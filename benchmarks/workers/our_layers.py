"""The parts of stock_layers.py, from our stacks, as the README wires them."""

import keras

from keras_transformer.layers import Decoder, Encoder, TokenEmbedding
from keras_transformer.losses import LabelSmoothingLoss


class Ours:
    def __init__(self, vocabulary_size, hidden_dim, **sizes):
        self.embedding = TokenEmbedding(vocabulary_size, hidden_dim)
        self.options = sizes | {"positions": "sinusoidal", "dropout": 0.1, "normalize_first": True}

    def encoder(self, ids):
        return Encoder(**self.options)(self.embedding(ids))

    def decoder(self, ids, memory=None, source=None):
        return Decoder(**self.options)(self.embedding(ids), memory)

    def pool(self, x, ids):
        return keras.layers.GlobalAveragePooling1D()(x)

    def logits(self, x):
        return self.embedding.logits(x)

    def loss(self, has_padding):
        return LabelSmoothingLoss()
