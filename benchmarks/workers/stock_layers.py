"""Pre-norm stacks from stock Keras layers, or from KerasHub's. No attention weights are dropped."""

import keras
import numpy as np
from keras import layers, ops

DROPOUT = 0.1


class Stock:
    """The parts of a Functional model. Id 0 is padding, which stands on the right."""

    def __init__(self, vocabulary_size, num_layers, hidden_dim, num_heads, intermediate_dim):
        self.embedding = layers.ReversibleEmbedding(vocabulary_size, hidden_dim)
        self.num_layers, self.width = num_layers, hidden_dim
        self.num_heads, self.intermediate_dim = num_heads, intermediate_dim

    def encoder(self, ids):
        x, real = self.embed(ids), ops.not_equal(ids, 0)
        for _ in range(self.num_layers):
            x = self.encoder_block(x, real)
        return layers.LayerNormalization()(x)

    def decoder(self, ids, memory=None, source=None):
        x, real = self.embed(ids), None if source is None else ops.not_equal(source, 0)
        for _ in range(self.num_layers):
            x = self.decoder_block(x, memory, real)
        return layers.LayerNormalization()(x)

    def pool(self, x, ids):
        return layers.GlobalAveragePooling1D()(x, mask=ops.not_equal(ids, 0))

    def logits(self, x):
        """As one product over all tokens, which is faster than one for each sentence."""
        size = self.embedding.input_dim
        rows = self.embedding(ops.reshape(x, (-1, self.width)), reverse=True)
        fold = layers.Lambda(lambda pair: ops.reshape(pair[0], (*ops.shape(pair[1])[:2], size)))
        return fold((rows, x))

    def loss(self, has_padding):
        """Keras cannot smooth integer labels, so its loss does a little less work than ours."""
        ignored = 0 if has_padding else None
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=ignored)

    def embed(self, ids):
        return layers.Dropout(DROPOUT)(self.add_positions(self.embedding(ids) * self.width**0.5))

    def add_positions(self, x):
        channels = np.arange(self.width)
        angles = np.arange(1024)[:, None] / 10000 ** (channels // 2 * 2 / self.width)
        table = np.where(channels % 2, np.cos(angles), np.sin(angles)).astype("float32")
        return layers.Lambda(lambda x: x + ops.cast(table, x.dtype)[: ops.shape(x)[1]])(x)

    def encoder_block(self, x, real):
        return self.feed_forward(self.attend(x, attention_mask=ops.expand_dims(real, 1)))

    def decoder_block(self, x, memory, real):
        x = self.attend(x, use_causal_mask=True)
        if memory is not None:
            x = self.attend(x, memory, attention_mask=ops.expand_dims(real, 1))
        return self.feed_forward(x)

    def attend(self, x, memory=None, **masks):
        y = layers.LayerNormalization()(x)
        attention = layers.MultiHeadAttention(self.num_heads, self.width // self.num_heads)
        return x + layers.Dropout(DROPOUT)(attention(y, y if memory is None else memory, **masks))

    def feed_forward(self, x):
        y = layers.Dense(self.intermediate_dim, activation="relu")(layers.LayerNormalization()(x))
        return x + layers.Dropout(DROPOUT)(layers.Dense(self.width)(y))


class Hub(Stock):
    def __init__(self, **shape):
        from keras_hub import layers as hub

        super().__init__(**shape)
        self.hub = hub

    def add_positions(self, x):
        return x + self.hub.SinePositionEncoding()(x)

    def encoder_block(self, x, real):
        return self.run(self.hub.TransformerEncoder, x, real)

    def decoder_block(self, x, memory, real):
        if memory is None:
            return self.run(self.hub.TransformerDecoder, x)
        return self.run(self.hub.TransformerDecoder, x, memory, encoder_padding_mask=real)

    def run(self, kind, *inputs, **masks):
        block = kind(self.intermediate_dim, self.num_heads, dropout=DROPOUT, normalize_first=True)
        x = block(*inputs, **masks)
        for name in ("_self_attention_layer", "_cross_attention_layer"):
            if attention := getattr(block, name, None):
                attention._dropout = 0.0  # KerasHub drops attention weights, which we don't pay for
        return x
