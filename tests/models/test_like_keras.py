"""What Keras users do to any model."""

import keras
import numpy as np
import pytest

from keras_transformer import layers
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import LanguageModel, RecurrentSeq2Seq, Transformer
from tests.helpers import SMALL, array, close, scramble
from tests.models.checks import SOURCE, TARGET, check_cached_decoding

ONE_LAYER = SMALL | {"num_layers": 1}
PAIR = SOURCE, TARGET
MODELS = {
    "transformer": (lambda **options: Transformer(11, **ONE_LAYER, **options), PAIR),
    "language": (lambda **options: LanguageModel(11, **ONE_LAYER, **options), TARGET),
    "recurrent": (lambda **o: RecurrentSeq2Seq(11, hidden_dim=6, embedding_dim=4, **o), PAIR),
}
every_model = pytest.mark.parametrize(("make", "x"), MODELS.values(), ids=MODELS)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def train_once(model, x, **options):
    model.compile(keras.optimizers.SGD(0.1), LabelSmoothingLoss(), **options)
    model.train_on_batch(x, TARGET[:, ::-1].copy())


@keras.saving.register_keras_serializable("tests")
class Open(Transformer):
    def __init__(self, vocabulary_size, **kwargs):
        super().__init__(vocabulary_size, **kwargs)


@keras.saving.register_keras_serializable("tests")
class Fixed(Transformer):
    def __init__(self, size, width=4):
        super().__init__(size, num_layers=1, hidden_dim=2 * width, num_heads=2, intermediate_dim=6)


@pytest.mark.parametrize(
    "make", [lambda: Open(11, **ONE_LAYER, positions="rotary"), lambda: Fixed(11, width=3)]
)
def test_a_subclass_is_loaded_as_the_same_model(make, tmp_path):
    model, left_padded = make(), (SOURCE[:, ::-1].copy(), TARGET)
    close(reloaded(model, tmp_path)(left_padded), model(left_padded))


@every_model
@pytest.mark.usefixtures("no_collecting")
def test_it_is_quantised_saved_and_decoded(make, x, tmp_path):
    model = scramble(make())
    expected = array(model(x))
    model.quantize("int8")
    loaded = reloaded(model, tmp_path)
    assert all(weight.dtype == "int8" for weight in loaded.weights if len(weight.shape) == 2)
    close(loaded(x), model(x))
    close(loaded(x), expected, 0.2)
    if x is PAIR:
        check_cached_decoding(loaded, tolerance=0.05)


@every_model
def test_lora_freezes_the_rest(make, x, tmp_path):
    model = make(dropout=0.0)
    own = [(weight, array(weight)) for weight in model.weights]
    before = array(model(x))
    model.enable_lora(2)
    train_once(model, x, run_eagerly=True)
    assert all(np.array_equal(array(weight), value) for weight, value in own)
    assert not np.allclose(array(model(x)), before)
    model.compile()
    close(reloaded(model, tmp_path)(x), model(x))


def own_language_model():
    ids, embedding = keras.Input((None,), dtype="int32"), layers.TokenEmbedding(11, 8)
    decoder = layers.Decoder(1, 6, 2, name="decoder")
    return keras.Model(ids, embedding.logits(decoder(embedding(ids))))


@pytest.mark.thorough
@pytest.mark.parametrize("make", [MODELS["language"][0], own_language_model], ids=["ours", "own"])
def test_lora_after_fit_trains_the_adapters_alone(make):
    model = make()
    model.compile("adam", LabelSmoothingLoss(), jit_compile=keras.backend.backend() == "jax")
    model.fit(TARGET, TARGET, verbose=0)
    model.predict(TARGET, verbose=0)
    adapted = model if isinstance(model, LanguageModel) else model.get_layer("decoder")
    frozen = [(weight, array(weight)) for weight in adapted.weights]
    adapted.enable_lora(2)
    model.fit(TARGET, TARGET, verbose=0)
    assert all(np.array_equal(array(weight), value) for weight, value in frozen)
    assert all(array(w).any() for w in adapted.trainable_weights if w.name == "lora_kernel_b")
    close(model.predict(TARGET, verbose=0), model(TARGET))


@pytest.mark.parametrize("mode", ["int4", "int8"])
@pytest.mark.usefixtures("no_collecting")
def test_lora_on_quantised_weights_is_saved_unrounded(mode, tmp_path):
    model = scramble(MODELS["language"][0]())
    model.quantize(mode)
    model.enable_lora(2)
    model.embedding.enable_lora(2)
    before = array(model(TARGET))
    scramble(model, 0.02)
    assert np.abs(array(model(TARGET)) - before).max() > 0.01
    close(reloaded(model, tmp_path)(TARGET), model(TARGET))


@every_model
def test_it_can_be_made_frozen(make, x):
    assert not make(trainable=False).trainable_weights


def test_a_frozen_encoder_stays_frozen_and_the_optimiser_goes_on(tmp_path):
    model = MODELS["transformer"][0]()
    model.encoder.trainable = False
    model.compile("adam", LabelSmoothingLoss(), run_eagerly=True)
    model.train_on_batch(PAIR, TARGET)
    loaded = reloaded(model, tmp_path)
    assert not loaded.encoder.trainable_weights and loaded.decoder.trainable_weights
    for ours, theirs in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        close(ours, theirs)


def test_a_classifier_can_reuse_the_encoder(tmp_path):
    translator, ids = scramble(MODELS["transformer"][0]()), keras.Input((None,), dtype="int32")
    x = translator.encoder(translator.embedding(ids))
    classifier = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(x))
    close(reloaded(classifier, tmp_path)(SOURCE[:1]), classifier(SOURCE[:1, :4]))


def test_a_model_is_a_layer_that_hands_on_its_mask():
    ids, model = keras.Input((None,), dtype="int32"), MODELS["language"][0]()
    pooled = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(model(ids)))
    close(pooled(SOURCE[:1]), pooled(SOURCE[:1, :4]))


@pytest.mark.parametrize("name", ["transformer", pytest.param("recurrent", marks=pytest.mark.slow)])
@pytest.mark.thorough
def test_it_makes_the_same_update_under_remat(name):
    (make, x), weights = MODELS[name], []
    for mode in (None, "full"):
        keras.utils.set_random_seed(0)
        with keras.RematScope(mode):
            model = make()
        train_once(model, x, jit_compile=False)
        weights.append(model.get_weights())
    for plain, recomputed in zip(*weights, strict=True):
        close(recomputed, plain)


@every_model
def test_the_summary_tells_every_shape(make, x):
    lines = []
    make().summary(print_fn=lambda text, **_: lines.append(text), line_length=120)
    assert "?" not in "".join(lines) and "(None, None, " in "".join(lines)


def test_regularisers_reach_every_kernel_and_table():
    penalty = keras.regularizers.L1(1.0)
    model = MODELS["transformer"][0](kernel_regularizer=penalty, embeddings_regularizer=penalty)
    model = Transformer.from_config(model.get_config())
    expected = sum(np.abs(weight).sum() for weight in model.get_weights() if weight.ndim == 2)
    close(sum(model.losses), expected)


def test_a_dict_without_segments_is_explained():
    with pytest.raises(ValueError, match=r"(?s)source_segments.*has \['source_ids', 'target_ids'"):
        MODELS["transformer"][0]()({"source_ids": SOURCE, "target_ids": TARGET})


def test_a_language_model_continues_prompts_of_unequal_length():
    model = scramble(LanguageModel(11, **SMALL, positions="learned"))
    ids, first = np.array([[0, 0, 2, 5], [2, 6, 7, 8]], "int32"), np.array([-2, 0], "int32")
    for length in (None, 4):
        _, cache = model.next_logits(ids[:, :3], first, model.empty_cache(2, length))
        close(model.next_logits(ids[:, 3:], first + 3, cache)[0], array(model(ids))[:, -1])


def test_the_stacks_are_the_public_ones():
    model = MODELS["transformer"][0]()
    assert (type(model.encoder), type(model.decoder)) == (layers.Encoder, layers.Decoder)
