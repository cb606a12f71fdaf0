"""Training peers: a pre-norm Transformer from stock Keras layers, or from KerasHub's."""

import keras
import numpy as np
import protocol
import tensorflow as tf
from keras import layers, ops


def logits(embedding, x):
    """As one product over all tokens, which is faster than one for each sentence."""
    width, size = embedding.output_dim, embedding.input_dim
    rows = embedding(ops.reshape(layers.LayerNormalization()(x), (-1, width)), reverse=True)
    fold = layers.Lambda(lambda pair: ops.reshape(pair[0], (*ops.shape(pair[1])[:2], size)))
    return fold((rows, x))


def stock_model(vocabulary_size, num_layers, hidden_dim, num_heads, intermediate_dim):
    embedding = layers.ReversibleEmbedding(vocabulary_size, hidden_dim)
    angles = np.arange(256)[:, None] / 10000 ** (np.arange(hidden_dim) // 2 * 2 / hidden_dim)
    table = np.where(np.arange(hidden_dim) % 2, np.cos(angles), np.sin(angles)).astype("float32")

    def embed(ids):
        add = layers.Lambda(lambda x: x + ops.cast(table, x.dtype)[: ops.shape(x)[1]])
        return layers.Dropout(0.1)(add(embedding(ids) * hidden_dim**0.5))

    def attend(x, memory=None, **masks):
        y = layers.LayerNormalization()(x)
        attention = layers.MultiHeadAttention(num_heads, hidden_dim // num_heads)
        return x + layers.Dropout(0.1)(attention(y, y if memory is None else memory, **masks))

    def feed_forward(x):
        y = layers.Dense(intermediate_dim, activation="relu")(layers.LayerNormalization()(x))
        return x + layers.Dropout(0.1)(layers.Dense(hidden_dim)(y))

    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    real = ops.expand_dims(ops.not_equal(source, 0), 1)
    memory, x = embed(source), embed(target)
    for _ in range(num_layers):
        memory = feed_forward(attend(memory, attention_mask=real))
    memory = layers.LayerNormalization()(memory)
    for _ in range(num_layers):
        x = feed_forward(attend(attend(x, use_causal_mask=True), memory, attention_mask=real))
    return keras.Model((source, target), logits(embedding, x))


def hub_model(vocabulary_size, num_layers, hidden_dim, num_heads, intermediate_dim):
    from keras_hub import layers as hub

    embedding = layers.ReversibleEmbedding(vocabulary_size, hidden_dim)
    options = {"dropout": 0.1, "normalize_first": True}

    def embed(ids):
        x = embedding(ids) * hidden_dim**0.5
        return layers.Dropout(0.1)(x + hub.SinePositionEncoding()(x))

    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    real = ops.not_equal(source, 0)
    memory, x = embed(source), embed(target)
    for _ in range(num_layers):
        memory = hub.TransformerEncoder(intermediate_dim, num_heads, **options)(memory, real)
    memory = layers.LayerNormalization()(memory)
    for _ in range(num_layers):
        block = hub.TransformerDecoder(intermediate_dim, num_heads, **options)
        x = block(x, memory, encoder_padding_mask=real)
    model = keras.Model((source, target), logits(embedding, x))
    for layer in model.layers:  # KerasHub also drops attention weights, which we do not pay for
        for name in ("_self_attention_layer", "_cross_attention_layer"):
            if attention := getattr(layer, name, None):
                attention._dropout = 0.0
    return model


if __name__ == "__main__":
    job = protocol.job()
    keras.mixed_precision.set_global_policy(job.get("precision", "float32"))
    model = (hub_model if job.get("hub") else stock_model)(**job["shape"])
    # Keras cannot smooth integer labels, so its fused loss does a little less work than ours.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    model.compile(keras.optimizers.Adam(1e-4), loss)
    batches = protocol.sorted_batches(job["ids"], job["steps"])
    # `Dataset.from_generator` would undo the allocator's settings.
    sides = [tf.ragged.stack([tf.constant(x) for x in side]) for side in zip(*batches, strict=True)]
    dataset = tf.data.Dataset.from_tensor_slices(tuple(sides))
    dataset = dataset.map(lambda s, t, y: ((s.to_tensor(), t.to_tensor()), y.to_tensor())).cache()
    options = tf.data.Options()
    options.autotune.enabled = False  # or the end of each `fit` would wait for its thread to wake
    dataset = dataset.with_options(options)

    def train():
        model.fit(dataset, verbose=0, shuffle=False)
        return sum(int((labels > 0).sum()) for *_, labels in batches)

    protocol.serve(train=train, parameters=model.count_params)
