"""A recipe's optimiser and learning rate."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer._common import Tensor
from keras_transformer.errors import InputError
from keras_transformer.runs import RunFolder
from keras_transformer.runs.settings import Recipe
from keras_transformer.schedules import WarmupSchedule
from keras_transformer.training.muon import Muon

_DECAY_SHARE = 0.7


class LinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise to `peak`, a plateau, and a linear fall to zero over a run's last 70%."""

    def __init__(self, peak: float, warmup_steps: int, total_steps: int) -> None:
        self.peak, self.warmup_steps, self.total_steps = peak, warmup_steps, total_steps

    def __call__(self, iteration: Tensor) -> Tensor:
        done = ops.cast(iteration, "float32")
        # A short run would otherwise end before it had warmed up.
        rising = (done + 1) / max(1, min(self.warmup_steps, (1 - _DECAY_SHARE) * self.total_steps))
        falling = (self.total_steps - done) / (_DECAY_SHARE * self.total_steps)
        return self.peak * ops.clip(ops.minimum(rising, falling), 0, 1)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


def make_schedule(recipe: Recipe, hidden_dim: int, total_steps: int) -> Any:
    """In both schedules `learning_rate` is the peak. The paper's own follows from the width."""
    if recipe.schedule == "paper":
        own_peak = (hidden_dim * recipe.warmup_steps) ** -0.5
        scale = (recipe.learning_rate or own_peak) / own_peak
        return WarmupSchedule(hidden_dim, recipe.warmup_steps, scale)
    if recipe.learning_rate is None:
        raise InputError("The linear schedule needs a `learning_rate`.")
    return LinearSchedule(recipe.learning_rate, recipe.warmup_steps, total_steps)


def planned_rates(folder: Path) -> np.ndarray:
    """The learning rate at each update of the run in `folder`."""
    config = RunFolder(folder).read_trained_config()
    (_, settings, recipe), steps = config.parsed_settings(), config.total_steps
    return np.asarray(make_schedule(recipe, settings["hidden_dim"], steps)(np.arange(steps)))


def make_optimizer(recipe: Recipe, model: keras.Model, total_steps: int) -> keras.Optimizer:
    """The optimiser, built for `model`."""
    rate, decay = make_schedule(recipe, model.hidden_dim, total_steps), recipe.weight_decay or None
    if recipe.optimizer == "muon":  # it leaves embeddings, norms and biases to Adam
        optimizer = Muon(
            rate, adam_beta_2=0.98, epsilon=1e-9, weight_decay=decay, adam_weight_decay=decay
        )
        if model.compute_dtype == "bfloat16":
            optimizer.matrix_dtype = "bfloat16"
    elif recipe.optimizer == "adam":
        optimizer = keras.optimizers.Adam(rate, beta_2=0.98, epsilon=1e-9, weight_decay=decay)
    else:
        optimizer = keras.optimizers.SGD(rate, weight_decay=decay)
    vectors = [weight for weight in model.trainable_weights if len(weight.shape) < 2]
    optimizer.exclude_from_weight_decay(var_list=vectors)
    if model.compute_dtype == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(model.trainable_weights)
    return optimizer
