import warnings

import keras
import numpy as np
import pytest

from keras_transformer import make_optimizer
from keras_transformer.layers import EncoderBlock, TokenEmbedding
from keras_transformer.optimizers import Adam, Muon, orthogonalize
from tests.helpers import array, close, normal, tensor

SHAPES = [(6, 9), (9, 6), (6, 9), (6, 6), (9,), (2, 3, 4), (7, 6)]
IDS, TARGETS = np.array([[1, 2, 2], [3, 1, 4]]), normal(2, 3, 5)


def test_muon_has_the_updates_and_the_state_of_kerass():
    def after_three_updates(optimizer):
        names = ["kernel"] * (len(SHAPES) - 1) + ["embeddings"]
        weights = [keras.Variable(normal(*s), name=n) for s, n in zip(SHAPES, names, strict=True)]
        optimizer.exclude_from_weight_decay([weights[0], weights[4]])
        for step in range(3):
            slopes = [normal(*shape, seed=10 * step + i) for i, shape in enumerate(SHAPES)]
            optimizer.apply(list(map(tensor, slopes)), weights)
        return [*weights, *optimizer.variables]

    shared = {"epsilon": 1e-9, "weight_decay": 0.3, "global_clipnorm": 1.0}
    theirs = keras.optimizers.Muon(0.1, adam_beta_2=0.98, adam_weight_decay=0.3, **shared)
    for pair in zip(*map(after_three_updates, (Muon(0.1, **shared), theirs)), strict=True):
        close(*pair, 1e-4)


def test_bfloat16_brings_every_singular_value_near_one():
    result = orthogonalize(tensor(normal(3, 64, 32)), "bfloat16")
    values = np.linalg.svd(array(result), compute_uv=False)
    assert values.min() > 0.6 and values.max() < 1.25


@pytest.fixture
def model():
    dense = [keras.layers.Dense(size, bias_initializer="ones") for size in (6, 5)]
    return keras.Sequential(
        [keras.Input((3,), dtype="int32"), keras.layers.Embedding(5, 4), *dense]
    )


@pytest.mark.parametrize("kind", ["muon", "adam", "sgd"])
def test_a_saved_model_goes_on_training_as_it_would_have(model, kind, tmp_path):
    model.compile(make_optimizer(model, np.int64(6), optimizer=kind, learning_rate=0.1), "mse")
    model.train_on_batch(IDS, TARGETS)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(IDS, TARGETS)
    for pair in zip(model.weights, loaded.weights, strict=True):
        close(*pair)


@pytest.mark.parametrize("kind", ["muon", "adam", "sgd"])
def test_weight_decay_shrinks_matrices_alone(model, kind):
    before = model.get_weights()
    optimizer = make_optimizer(model, 2, optimizer=kind, learning_rate=0.5, weight_decay=0.2)
    optimizer.apply([tensor(0 * weight) for weight in before], model.weights)
    for weight, value in zip(model.weights, before, strict=True):
        close(weight, value * (0.9 if value.ndim == 2 else 1))


def test_embeddings_and_the_output_layer_are_left_to_adam(model):
    optimizer = make_optimizer(model, 10)
    optimizer.build(model.weights)
    assert [velocity is None for velocity in optimizer.velocities] == [0, 1, 0, 0, 0]


def test_the_papers_peak_is_the_given_one_or_follows_from_the_width(model):
    for given, peak in ((None, (4 * 1) ** -0.5), (0.03, 0.03)):
        optimizer = make_optimizer(model, 10, schedule="paper", learning_rate=given, warmup_steps=1)
        assert float(optimizer.learning_rate) == pytest.approx(peak)


@pytest.mark.parametrize(
    "change",
    [{"optimizer": "lion"}, {"schedule": "cosine"}, {"learning_rate": None}, {"warmup": 3}],
)
def test_a_bad_setting_is_refused_by_name(model, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        make_optimizer(model, 10, **change)


@keras.saving.register_keras_serializable("tests")
class Subclass(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.embedding, self.block = TokenEmbedding(5, 4), EncoderBlock(6, 2)
        self.head = keras.layers.Dense(5)

    def call(self, ids):
        return self.head(self.block(self.embedding(ids)))


@pytest.mark.filterwarnings("error:Skipping variable loading", "ignore:.*build")
def test_a_subclass_reloads_its_optimiser_though_its_layers_get_new_names(tmp_path):
    model = Subclass()
    model.compile(make_optimizer(model, 10), "mse", run_eagerly=True)
    model.fit(IDS, TARGETS, epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert int(loaded.optimizer.iterations) == 2
    for pair in zip(model.optimizer.variables, loaded.optimizer.variables, strict=True):
        close(*pair)


def test_a_head_named_as_a_part_of_attention_is_left_to_adam_alone():
    head = keras.layers.Dense(5, name="output")
    model = keras.Sequential([keras.Input((3, 4)), EncoderBlock(6, 2), head])
    optimizer = make_optimizer(model, 10)
    optimizer.build(model.weights)
    pairs = zip(model.weights, optimizer.velocities, strict=True)
    assert [w.shape for w, velocity in pairs if w.ndim == 2 and velocity is not None] == [(4, 5)]


@pytest.mark.filterwarnings("ignore:The learning rate has been 0")
def test_a_fit_after_the_schedule_has_ended_is_refused(model, tmp_path):
    model.compile(make_optimizer(model, 4), "mse")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        for epochs in (2, 3):  # one update too many does no harm
            model.fit(IDS, TARGETS, epochs=epochs, verbose=0)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        with pytest.raises(ValueError, match="new `make_optimizer"):
            each.fit(IDS, TARGETS, verbose=0)


def test_a_fit_that_runs_far_past_the_schedule_is_warned_of():
    model = keras.Sequential([TokenEmbedding(5, 5)])
    model.compile(make_optimizer(model, 2), "mse")
    with pytest.warns(RuntimeWarning, match="has been 0 since update 2"):
        model.fit(IDS, TARGETS, epochs=5, verbose=0)


def test_adams_fused_update_is_that_of_keras():
    values = np.random.default_rng(0).normal(size=(4, 3, 5)).astype("float32")
    found = []
    for kind in (Adam, keras.optimizers.Adam):
        weight, optimizer = keras.Variable(values[0]), kind(0.1, beta_2=0.9, epsilon=0.01)
        for gradient in values[1:]:
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        found.append([keras.ops.convert_to_numpy(x) for x in (weight, *optimizer.variables[2:])])
    close(*map(np.stack, found), 1e-5)
