import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.exporting import folding
from keras_transformer.exporting.backbone import DecodingBackbone
from keras_transformer.exporting.prepared import Prepared
from keras_transformer.generation.search import Limits, search
from keras_transformer.models import LanguageModel, Transformer
from keras_transformer.models.adapters import adapt
from keras_transformer.models.protocol import Live
from tests.helpers import SMALL, close, normal, scramble
from tests.models import wired

SOURCE = tf.constant([[0, 4, 0, 3, 0], [5, 6, 4, 7, 3], [0, 0, 0, 0, 0]])
OPTIONS = [
    {},
    {"normalize_first": True, "layer_norm_epsilon": 0.1},
    {"normalize_first": True, "positions": "rotary", "num_key_value_heads": 2, "rotary_base": 50},
    {"normalize_first": True, "use_bias": False, "positions": "learned", "output_bias": True},
    {"normalization": "rms", "activation": "swiglu", "positions": "rotary", "sliding_window": 2},
    {"positions": "relative", "num_key_value_heads": 1, "sliding_window": 2, "key_dim": 6},
    {"normalize_first": True, "normalization": "rms", "use_bias": False, "activation": "geglu"}
    | {"positions": "relative", "intermediate_dim": 512, "key_dim": 128, "tie_output": False},
]


def check_steps(model):
    """Four of six beams are live, and give the logits of a full pass."""
    decoded, targets = adapt(model), np.random.default_rng(0).integers(1, 11, (4, 3), "int32")
    live = Live(tf.constant([0, 1, 3, 4]), tf.constant([[0, 1], [1, 2], [3, 3]]))
    expected = decoded((tf.gather(SOURCE, live.beams // 2), tf.constant(targets)))
    with DecodingBackbone(decoded).running() as weights:
        memory = decoded.encode(SOURCE)
        cache = decoded.empty_cache(memory, 4, None)
        cache = tf.nest.map_structure(lambda x: tf.zeros([4, *x.shape[1:]]), cache)
        for position, ids in enumerate(tf.unstack(targets[..., None], axis=1)):
            logits, cache = decoded.step(ids, position, memory, cache, weights, live)
            close(tf.nn.log_softmax(logits), tf.nn.log_softmax(expected[:, position]), 1e-4)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_folded_transformer_gives_the_logits_of_its_layers(options):
    model = scramble(Transformer(11, **SMALL | options))
    assert folding.foldable(model) == [model.encoder, model.decoder]
    check_steps(model)


def test_a_users_folded_blocks_work_beside_those_that_are_not():
    check_steps(wired.wired(5, 11, ["block", "cross", "no memory", "luong"])[0])


def test_lora_is_folded_in_and_what_cannot_be_folded_is_left(no_collecting):
    model = Transformer(11, **SMALL | {"num_layers": 1})
    model.enable_lora(2)
    check_steps(scramble(model))
    quantized = Transformer(11, **SMALL | {"num_layers": 1})
    quantized.quantize("int8")
    assert not folding.foldable(quantized)
    assert not folding.foldable(Transformer(11, **SMALL | {"num_layers": 1}, normalization="batch"))


def test_a_language_models_wide_kernels_are_cut_into_strips_that_give_the_same():
    shape = {"num_layers": 1, "hidden_dim": 256, "num_heads": 2, "intermediate_dim": 1025}
    backbone = DecodingBackbone(adapt(scramble(LanguageModel(11, **shape), 0.1)))
    strips, _ = backbone.prepared.read()[1][0]["blocks"][0]["expand"]
    assert [strip.shape[1] for strip in strips] == [513, 512]
    backbone.verify()  # it raises unless the steps give the logits of `call`


def test_a_search_that_skips_empty_beams_finds_the_same():
    model = scramble(Transformer(11, **SMALL | {"num_layers": 1}, output_bias=True), 0.3)
    model.logit_bias.assign(2.0 * (np.arange(11) == 3))  # so that beams empty at different times
    limits = Limits(*map(tf.constant, ([2, 5, 3], [0.6, 1.0, 0.0], [5, 7, 4])))
    every_beam, decoded = adapt(model), adapt(model)
    every_beam.skips_empty_beams = False
    expected = search(every_beam, SOURCE, limits, num_results=2)
    with DecodingBackbone(decoded).running():
        found = search(decoded, SOURCE, limits, num_results=2)
    close(found.ids, expected.ids)
    close(found.scores, expected.scores, 1e-4)


def test_prepared_tensors_follow_their_weights():
    weight = tf.Variable(normal(3, 5))
    prepared = Prepared(lambda: {"a": [tf.transpose(weight), weight[0] + 1], "b": ()})
    weight.assign(normal(3, 5, seed=1))
    prepared.update()
    (transposed, row), nothing = prepared.read().values()
    close(transposed, weight.numpy().T)
    close(row, weight[0] + 1)
    assert nothing == () == Prepared(tuple).read()
