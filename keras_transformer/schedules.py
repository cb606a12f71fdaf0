"""The learning rate: section 5.3 of the paper, and the default recipe's."""

from typing import Any

import keras
from keras import ops

from keras_transformer.errors import InputError
from keras_transformer.support.common import Tensor, check_choice, check_positive, register

__all__ = ["LinearSchedule", "WarmupSchedule"]

_DECAY_SHARE = 0.7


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


@register
class LinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise to `peak`, a plateau, and a linear fall to zero over a run's last 70%.

    >>> [round(float(LinearSchedule(1.0, 100, 1000)(step)), 2) for step in (49, 200, 650, 1000)]
    [0.5, 1.0, 0.5, 0.0]
    """

    def __init__(self, peak: float, warmup_steps: int, total_steps: int) -> None:
        check_positive(peak=peak, total_steps=total_steps)
        self.peak, self.warmup_steps = float(peak), int(warmup_steps)
        self.total_steps = int(total_steps)

    def __call__(self, iteration: Tensor) -> Tensor:
        done = ops.cast(iteration, "float32")
        # A short run would otherwise end before it had warmed up.
        rising = (done + 1) / max(1, min(self.warmup_steps, (1 - _DECAY_SHARE) * self.total_steps))
        falling = (float(self.total_steps) - done) / (_DECAY_SHARE * self.total_steps)
        return self.peak * ops.clip(ops.minimum(rising, falling), 0, 1)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


def make_schedule(
    kind: str, peak: float | None, warmup_steps: int, total_steps: int, hidden_dim: int | None
) -> LinearSchedule | WarmupSchedule:
    """The schedule "linear" or "paper". With no `peak`, the paper's follows from the width."""
    check_choice("schedule", kind, ("linear", "paper"))
    check_positive(learning_rate=peak)
    if peak is None and kind == "paper" and hidden_dim:
        return WarmupSchedule(hidden_dim, warmup_steps)
    if peak is None:
        raise InputError(f"The {kind} schedule needs a `learning_rate`.")
    if kind == "linear":
        return LinearSchedule(peak, warmup_steps, total_steps)
    width = hidden_dim or 1
    return WarmupSchedule(width, warmup_steps, scale=peak * (width * warmup_steps) ** 0.5)
