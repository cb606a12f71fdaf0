"""A pre-norm Transformer as a user would wire it from the layers."""

import keras

from keras_transformer.layers import DecoderBlock, EncoderBlock, PositionalEncoding, TokenEmbedding


def functional_model(vocabulary_size, num_layers, hidden_dim, num_heads, intermediate_dim):
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embedding, positions = TokenEmbedding(vocabulary_size, hidden_dim), PositionalEncoding()
    memory, x = (keras.layers.Dropout(0.1)(positions(embedding(ids))) for ids in (source, target))
    options = {"dropout": 0.1, "normalize_first": True}
    for _ in range(num_layers):
        memory = EncoderBlock(intermediate_dim, num_heads, **options)(memory)
    memory = keras.layers.LayerNormalization(epsilon=1e-5)(memory)
    for _ in range(num_layers):
        x = DecoderBlock(intermediate_dim, num_heads, **options)(x, memory)
    logits = embedding.logits(keras.layers.LayerNormalization(epsilon=1e-5)(x))
    return keras.Model((source, target), logits)
