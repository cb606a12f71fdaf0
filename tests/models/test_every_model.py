import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.schedules import WarmupSchedule
from tests.helpers import SMALL, array, close, python, scramble
from tests.models.checks import SOURCE, TARGET

LABELS = np.array([[4, 3, 0, 0, 0], [8, 9, 4, 10, 3]], "int32")
ONE_LAYER = SMALL | {"num_layers": 1}
MODELS = {
    "transformer": lambda **options: Transformer(11, **ONE_LAYER, **options),
    "recurrent": lambda **options: RecurrentSeq2Seq(11, hidden_dim=6, embedding_dim=4, **options),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@every_model
def test_padding_and_later_tokens_change_nothing(make):
    model = scramble(make())
    logits = array(model((SOURCE, TARGET)))
    close(model((SOURCE[:1, :4], TARGET[:1, :3])), logits[:1, :3])
    changed = array(model((SOURCE, np.where(np.arange(5) == 3, 1, TARGET))))
    close(changed[:, :3], logits[:, :3])
    assert not np.allclose(changed[:, 3], logits[:, 3])


@every_model
def test_dropout_acts_in_training_only(make):
    model = make()
    for training in (False, True):
        one, two = (array(model((SOURCE, TARGET), training=training)) for _ in range(2))
        assert np.allclose(one, two) != training


@every_model
@pytest.mark.thorough
@pytest.mark.parametrize(
    "jit_compile", [False, True] if keras.backend.backend() == "tensorflow" else ["auto"]
)
def test_plain_fit_learns(make, jit_compile):
    model = make(dropout=0.0)
    model.compile(keras.optimizers.RMSprop(0.02), LabelSmoothingLoss(), jit_compile=jit_compile)
    losses = model.fit((SOURCE, TARGET), LABELS, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_the_reported_loss_does_not_depend_on_the_batching():
    model = MODELS["transformer"]()
    model.compile("sgd", LabelSmoothingLoss(), metrics=[Perplexity()], run_eagerly=True)
    logits, measures = array(model((SOURCE, TARGET))), (LabelSmoothingLoss, Perplexity)
    expected = [float(measure(ignore_class=0)(LABELS, logits)) for measure in measures]
    for batch_size in (1, 2):
        close(model.evaluate((SOURCE, TARGET), LABELS, batch_size=batch_size, verbose=0), expected)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@every_model
def test_half_precision_gives_finite_updates_on_padded_batches(make, policy):
    model = make(dtype=policy)
    before = model.get_weights()
    model.compile("sgd", LabelSmoothingLoss(), run_eagerly=True, auto_scale_loss=False)
    source = SOURCE * np.array([[0], [1]], "int32")  # one source is all padding
    assert np.isfinite(model.train_on_batch((source, TARGET), LABELS))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert not np.allclose(model.get_weights()[0], before[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Transformer(
            11,
            **SMALL,
            positions="relative",
            normalization="batch",
            tie_output=False,
            output_bias=True,
        ),
        lambda: RecurrentSeq2Seq(
            11, attention="concat", hidden_dim=6, embedding_dim=4, target_vocabulary_size=12
        ),
    ],
    ids=MODELS,
)
def test_options_and_weights_survive_a_keras_file(make, tmp_path):
    model = scramble(make())
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_config() == model.get_config()
    close(loaded((SOURCE, TARGET)), model((SOURCE, TARGET)))


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="its optimisers are its own classes")
@pytest.mark.thorough
def test_a_compiled_model_trains_on_in_a_new_process_on_tensorflow(tmp_path, monkeypatch):
    model = MODELS["transformer"](dropout=0.0)
    optimizer = keras.optimizers.Adam(WarmupSchedule(16, 10), epsilon=1e-3)
    model.compile(optimizer, LabelSmoothingLoss(), metrics=[Perplexity()], run_eagerly=True)
    model.train_on_batch((SOURCE, TARGET), LABELS)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "batch.npz", SOURCE, TARGET, LABELS)
    code = """
import sys, keras, keras_transformer, numpy as np
assert "tensorflow_text" not in sys.modules
model = keras.saving.load_model("model.keras")
source, target, labels = np.load("batch.npz").values()
model.train_on_batch((source, target), labels)
np.save("logits.npy", model((source, target)))
print(int(model.optimizer.iterations), model.count_params())
"""
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    assert python(code, cwd=tmp_path).split() == ["2", str(model.count_params())]
    model.train_on_batch((SOURCE, TARGET), LABELS)
    close(np.load(tmp_path / "logits.npy"), ops.stop_gradient(model((SOURCE, TARGET))), 1e-4)
