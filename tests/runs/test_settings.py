import numpy as np
import pytest

from keras_transformer import make_optimizer
from keras_transformer.errors import InputError
from keras_transformer.models import Transformer
from keras_transformer.runs.settings import resolve
from tests.helpers import SMALL, close


def test_strings_take_the_type_of_their_setting():
    changes = {
        "num_layers": "12",
        "dropout": "0",
        "use_bias": "false",
        "patience": "none",
        "learning_rate": "1e-3",
    }
    expected = {
        "num_layers": 12,
        "dropout": 0.0,
        "use_bias": False,
        "patience": None,
        "learning_rate": 0.001,
        "hidden_dim": 128,
    }
    assert expected.items() <= resolve(None, changes).flat().items()
    assert resolve("luong", {"attention": "none"}).model["attention"] is None


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("huge", {}, "no preset 'huge'"),
        (None, {"num_layer": 2}, "Did you mean `num_layers`"),
        ("luong", {"num_heads": 2}, "RecurrentSeq2Seq run has no setting `num_heads`"),
        (None, {"num_layers": "two"}, "`num_layers` cannot be 'two'"),
        (None, {"vocabulary_size": 99999999999}, "`vocabulary_size` cannot be"),
        (None, {"num_layers": 10**6}, "at most 1,000"),
        (None, {"sliding_window": 2**40}, "`sliding_window` cannot be"),
        (None, {"epochs": 0}, "greater than 0"),
        (None, {"epochs": True}, "`epochs` cannot be True"),
        (None, {"learning_rate": "nan"}, "`learning_rate` cannot be"),
        (None, {"optimizer": "lion"}, "'muon', 'adam' or 'sgd'"),
    ],
)
def test_a_bad_setting_is_refused_by_name(preset, changes, message):
    with pytest.raises(InputError, match=message):
        resolve(preset, changes)


def test_fine_tuning_keeps_the_shape():
    parent = Transformer(50, **SMALL)
    assert {"dropout": 0.3, "hidden_dim": 16}.items() <= resolve(
        None, {"dropout": 0.3}, parent
    ).model.items()
    for key in ("hidden_dim", "vocabulary_size"):
        with pytest.raises(InputError, match=key):
            resolve(None, {key: 64}, parent)


@pytest.mark.parametrize(("preset", "width"), [("base", 512), ("big", 1024)])
def test_the_papers_presets_train_as_the_paper_does(preset, width):
    settings = resolve(preset, {})
    adam = settings.optimizer(Transformer(50, **SMALL), 10)
    assert (type(adam).__name__, adam.beta_1, adam.beta_2, adam.epsilon) == (
        "Adam",
        0.9,
        0.98,
        1e-9,
    )
    assert float(settings.schedule(10)(3999)) == pytest.approx((width * 4000) ** -0.5, rel=1e-5)


def test_the_linear_schedule_rises_holds_and_falls():
    rates = resolve(None, {}).schedule(1000)(np.array([0, 199, 300, 650, 1000]))
    close(rates / 5e-3, [1 / 200, 1, 1, 0.5, 0])


@pytest.mark.parametrize(
    ("steps", "warmup_steps", "weight_decay"),
    [(100, 200, 0.6), (1712, 200, 0.6), (18_000, 360, 0.06), (900_000, 4000, 0.0012)],
)
def test_the_warm_up_and_the_decay_follow_the_runs_length(steps, warmup_steps, weight_decay):
    model, settings = Transformer(50, **SMALL | {"num_layers": 1}), resolve(None, {})
    stored = settings.for_length(steps).recipe
    assert (stored.warmup_steps, stored.weight_decay) == (warmup_steps, weight_decay)
    for optimizer in (settings.optimizer(model, steps), make_optimizer(model, steps)):
        schedule = optimizer.get_config()["learning_rate"]["config"]
        assert (schedule["warmup_steps"], optimizer.weight_decay) == (warmup_steps, weight_decay)
    given = resolve(None, {"weight_decay": "0.3", "warmup_steps": "7"})
    assert given.for_length(steps) == given


@pytest.mark.parametrize(("size", "rate"), [(0.05, 5e-4), (0.6, 1.5e-3)])
def test_the_fine_tuning_rate_follows_the_parents_weights(size, rate):
    parent = Transformer(50, **SMALL | {"num_layers": 1})
    for weight in parent.weights:
        weight.assign(size * np.resize([1, -1], weight.shape))
    assert resolve(None, {}, parent).recipe.learning_rate == rate
