"""Decoding peer: KerasHub's cached layers and beam sampler on our weights, compiled by XLA."""

import keras
import keras_hub
import numpy as np
import protocol
import sentencepiece
import tensorflow as tf
from keras import ops

job = protocol.job()
stored, BEAMS = np.load(job["weights"]), 4
pieces = sentencepiece.SentencePieceProcessor(model_file=f"{job['run']}/tokenizer.model")
table, lines = tf.constant(stored["embeddings"]), protocol.read_lines(job["lines"])
width, heads, inner, depth = (
    job["shape"][k] for k in ("hidden_dim", "num_heads", "intermediate_dim", "num_layers")
)
positions = keras_hub.layers.SinePositionEncoding()


def load(layer, prefix):
    for index, weight in enumerate(layer.weights):
        weight.assign(stored[f"{prefix}/{index}"].reshape(weight.shape))
    return layer


def stack(side, block, *inputs):
    blocks = [block(inner, heads, normalize_first=True) for _ in range(depth)]
    norm = keras.layers.LayerNormalization(epsilon=1e-5)
    for layer in blocks:
        layer(*inputs)
    norm(inputs[0])
    return [load(layer, f"{side}/{i}") for i, layer in enumerate(blocks)], load(
        norm, f"{side}/norm"
    )


example = ops.zeros((1, 2, width))
encoder, encoder_norm = stack("encoder", keras_hub.layers.TransformerEncoder, example)
decoder, decoder_norm = stack("decoder", keras_hub.layers.TransformerDecoder, example, example)


def embed(ids, start=0):
    x = tf.gather(table, ids) * width**0.5
    return x + positions(x, start_index=start)


@tf.function(jit_compile=True)
def generate(source):
    batch, length = source.shape
    real, memory, longest = source != 0, embed(source), length + 16
    for block in encoder:
        memory = block(memory, padding_mask=real)
    memory = encoder_norm(memory)

    def empty(size):
        return ops.zeros((batch, 2, size, heads, width // heads))

    fill = {
        "self_attention_cache": empty(1),
        "self_attention_cache_update_index": 0,
        "cross_attention_cache_update_index": 0,
    }
    cross = [
        block(memory[:, :1], memory, cross_attention_cache=empty(length), **fill)[2]
        for block in decoder
    ]
    cross, memory, real = tf.nest.map_structure(
        lambda x: ops.repeat(x, BEAMS, 0), (cross, memory, real)
    )

    def step(prompt, caches, index):
        x, updated = embed(ops.slice(prompt, [0, index - 1], [batch * BEAMS, 1]), index - 1), []
        for block, own, other in zip(decoder, caches, cross, strict=True):
            x, own, _ = block(
                x,
                memory,
                encoder_padding_mask=real,
                self_attention_cache=own,
                self_attention_cache_update_index=index - 1,
                cross_attention_cache=other,
            )
            updated.append(own)
        return tf.matmul(decoder_norm(x)[:, 0], table, transpose_b=True), None, tuple(updated)

    prompt = tf.pad(tf.fill([batch, 1], 2), [[0, 0], [0, longest - 1]])
    sampler = keras_hub.samplers.BeamSampler(BEAMS)
    return sampler(step, prompt, cache=(empty(longest),) * depth, index=1, stop_token_ids=[3])


def translate():
    ids = pieces.encode(lines, add_eos=True)
    order, texts = np.argsort([len(row) for row in ids], kind="stable"), {}
    for start in range(0, len(order), 32):
        batch = order[start : start + 32]
        length = -(-len(ids[batch[-1]]) // 16) * 16  # XLA compiles once for each shape
        source = keras.utils.pad_sequences(
            [ids[i] for i in np.resize(batch, 32)], length, padding="post"
        )
        for index, row in zip(batch, generate(tf.constant(source)).numpy().tolist(), strict=False):
            texts[index] = pieces.decode(row[: [*row, 3].index(3)])
    return [texts[index] for index in range(len(lines))]


protocol.serve(batches=translate)
