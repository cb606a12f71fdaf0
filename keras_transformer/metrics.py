"""Metrics averaged over real tokens, so that they do not depend on how tokens are batched.

They count the labels that `LabelSmoothingLoss` counts, and `ignore_class` means the same.
"""

from typing import Any, Self

import keras
from keras import ops

from keras_transformer.compat.configs import upgrade_objective
from keras_transformer.losses import labels
from keras_transformer.losses.labels import (
    IgnoreClass,
    Labelled,
    check_ignore_class,
    likeliest,
    read_labels,
    surprise,
)
from keras_transformer.support import internals
from keras_transformer.support.common import Tensor, register

__all__ = ["Perplexity", "TokenAccuracy"]


class _TokenMean(keras.metrics.Mean):
    from_logits = True

    def __init__(self, ignore_class: IgnoreClass, name: str, better: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.ignore_class = check_ignore_class(ignore_class)
        internals.set_direction(self, better)

    @internals.without_autograph
    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        batch = read_labels(y_true, y_pred, sample_weight, self.ignore_class, self.from_logits)
        values = ops.cast(self._measure(batch), batch.flaw.dtype) + batch.flaw
        super().update_state(values, sample_weight=batch.weights)

    def _measure(self, batch: Labelled) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name} | labels.store_ignore_class(self.ignore_class)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**upgrade_objective(config))


@register
class Perplexity(_TokenMean):
    """`exp` of the mean cross-entropy, without smoothing, of logits against integer labels.

    >>> logits = ops.log(ops.array([[[0.1, 0.2, 0.6, 0.1]] * 3]))
    >>> round(float(Perplexity(ignore_class=0)(ops.array([[2, 0, 0]]), logits)), 4)
    1.6667
    """

    def __init__(
        self,
        *,
        ignore_class: IgnoreClass = "auto",
        from_logits: bool = True,
        name: str = "perplexity",
    ) -> None:
        super().__init__(ignore_class, name, better="down")
        self.from_logits = from_logits

    def _measure(self, batch: Labelled) -> Tensor:
        return surprise(batch)

    def result(self) -> Tensor:
        return ops.exp(super().result())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"from_logits": self.from_logits}


@register
class TokenAccuracy(_TokenMean):
    """The share of real tokens whose label has the highest logit.

    >>> float(TokenAccuracy()(ops.array([[1, 2, -1]]), ops.array([[[0.0, 1.0, 0.0]] * 3])))
    0.5
    """

    def __init__(self, *, ignore_class: IgnoreClass = "auto", name: str = "token_accuracy") -> None:
        super().__init__(ignore_class, name, better="up")

    def _measure(self, batch: Labelled) -> Tensor:
        return ops.equal(likeliest(batch), batch.labels)
