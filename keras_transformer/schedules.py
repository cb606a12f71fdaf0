"""Section 5.3 of the paper: the learning rate."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Tensor, check_positive, register

__all__ = ["WarmupSchedule"]


@register
class WarmupSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """`scale * hidden_dim^-0.5 * min(step^-0.5, step * warmup_steps^-1.5)`.

    The rate rises linearly for `warmup_steps` updates, then falls as the inverse square root.
    Keras counts iterations from 0 and the paper counts steps from 1, so `step` is iteration + 1.

    >>> f"{float(WarmupSchedule(512)(3999)):.4e}"
    '6.9877e-04'
    """

    def __init__(self, hidden_dim: int, warmup_steps: int = 4000, scale: float = 1.0) -> None:
        check_positive(hidden_dim=hidden_dim, warmup_steps=warmup_steps, scale=scale)
        self.hidden_dim, self.warmup_steps, self.scale = hidden_dim, warmup_steps, scale

    def __call__(self, iteration: Tensor) -> Tensor:
        step = ops.cast(iteration, "float32") + 1
        shape = ops.minimum(ops.rsqrt(step), step * self.warmup_steps**-1.5)
        return self.scale * self.hidden_dim**-0.5 * shape

    def get_config(self) -> dict[str, Any]:
        return {
            "hidden_dim": self.hidden_dim,
            "warmup_steps": self.warmup_steps,
            "scale": self.scale,
        }
