"""The same parts as our_layers.py, from blocks that a user wires by hand."""

import functional
import keras
from our_layers import Ours

from keras_transformer.layers import DecoderBlock, EncoderBlock, PositionalEncoding


class ByHand(Ours):
    def encoder(self, ids):
        return self.stack(EncoderBlock, ids)

    def decoder(self, ids, memory=None, source=None):
        return self.stack(DecoderBlock, ids, memory)

    def stack(self, block, ids, *memory):
        options = {k: v for k, v in self.options.items() if k not in ("num_layers", "positions")}
        x = keras.layers.Dropout(options["dropout"])(PositionalEncoding()(self.embedding(ids)))
        for _ in range(self.options["num_layers"]):
            x = block(**options)(x, *memory)
        return keras.layers.LayerNormalization(epsilon=1e-5)(x)


def functional_model(**shape):
    return functional.translator(ByHand(**shape))
