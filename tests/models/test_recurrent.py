import keras
import numpy as np
import pytest

from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import RecurrentSeq2Seq
from tests.helpers import array, close, scramble, softmax, tensor
from tests.models.checks import SOURCE, TARGET, check_cached_decoding


def small(attention):
    return scramble(RecurrentSeq2Seq(11, attention=attention, hidden_dim=6, embedding_dim=4))


@pytest.mark.parametrize("attention", [None, "bahdanau", "dot", "general", "concat"])
def test_cached_decoding_equals_the_full_pass(attention):
    check_cached_decoding(small(attention))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="this is TensorFlow's XLA")
@pytest.mark.parametrize("attention", [None, "general"])
@pytest.mark.thorough
def test_the_step_compiles_for_batches_of_any_shape(attention):
    import tensorflow as tf

    model = small(attention)

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def slope(ids):
        with tf.GradientTape() as tape:
            loss = LabelSmoothingLoss()(ids, model((ids, ids)))
        return tape.gradient(loss, model.source_terms.kernel.value)

    ids = tf.constant(SOURCE, tf.int32)
    close(slope(ids), slope.python_function(ids))


def test_an_rnnsearch_step_is_the_papers_equations():
    model = small("bahdanau")

    def dense(layer, x):
        return x @ array(layer.kernel) + (array(layer.bias) if layer.use_bias else 0)

    def gru(layer, terms, s):
        z, r = np.split(1 / (1 + np.exp(-terms[: 2 * len(s)] - dense(layer.gates, s))), 2)
        return (1 - z) * s + z * np.tanh(terms[2 * len(s) :] + dense(layer.candidate, r * s))

    def read(layer, inputs):
        states = [np.zeros(3)]
        for terms in inputs:
            states.append(gru(layer, terms, states[-1]))
        return np.array(states[1:])

    table, attention = array(model.embedding.embeddings), model.attention_layer
    terms = dense(model.source_terms, 2 * table[[5, 6, 7, 3]])
    forward, backward = (
        read(model.forward_gru, terms[:, :9]),
        read(model.backward_gru, terms[::-1, 9:])[::-1],
    )
    h = np.concatenate([forward, backward], axis=1)
    s = np.tanh(dense(model.bridge, np.concatenate([forward[-1], backward[0]])))
    alpha = softmax(
        np.tanh(dense(attention.query_dense, s) + dense(attention.key_dense, h))
        @ array(attention.score_vector)
    )
    c = alpha @ h
    s = gru(
        model.decoder_gru, dense(model.target_terms, 2 * table[2]) + dense(model.feed_terms, c), s
    )
    t = dense(model.readout, np.tanh(dense(model.combine, np.concatenate([s, c]))))
    t = (t - t.mean()) / np.sqrt(t.var() + 1e-5) * array(model.output_norm.gamma) + array(
        model.output_norm.beta
    )

    memory = model.encode(tensor(SOURCE[:1]))
    logits, state = model.decode_step(tensor([[2]]), 0, memory, model.initial_state(memory, 1))
    close(state[0][0], s)
    close(logits[0, 0], table @ t)
    close(model((SOURCE, TARGET), return_attention_scores=True)[1]["cross"][0][0, 0, 0, :4], alpha)


def test_without_attention_the_sentence_is_one_vector():
    model = small(None)
    assert [tuple(part.shape) for part in model.encode(tensor(SOURCE)).values()] == [(2, 6)]
    assert model((SOURCE, TARGET), return_attention_scores=True)[1] == {}


def test_a_packed_batch_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="packed=False"):
        small("dot")({"source_ids": SOURCE, "target_ids": TARGET})
