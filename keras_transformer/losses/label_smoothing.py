"""Section 5.4 of the paper: cross-entropy with label smoothing."""

from typing import Any, Self

import keras
from keras import ops

from keras_transformer.compat.configs import upgrade_objective
from keras_transformer.losses import labels
from keras_transformer.losses.labels import (
    IgnoreClass,
    check_ignore_class,
    read_labels,
    total_surprise,
)
from keras_transformer.support import internals, replicas
from keras_transformer.support.common import Tensor, check_fraction, register


@register
@internals.without_autograph
class LabelSmoothingLoss(keras.losses.Loss):
    """Cross-entropy of logits `(..., V)` against integer labels, averaged over those that count.

    A label counts unless Keras's mask hides it, it is negative, or it is `ignore_class`.

    Args:
        label_smoothing: The share of each label's probability spread over all `V` classes.
        ignore_class: One more label to leave out, or None. "auto" is the pad id, where the logits
            come from one of our models or from `TokenEmbedding.logits`, and else None.
        from_logits: False says that the model ends in a softmax.

    >>> logits = ops.log(ops.array([[[0.1, 0.2, 0.6, 0.1]] * 3]))
    >>> round(float(LabelSmoothingLoss()(ops.array([[2, -100, -100]]), logits)), 4)
    0.6279
    """

    def __init__(
        self,
        label_smoothing: float = 0.1,
        ignore_class: IgnoreClass = "auto",
        *,
        from_logits: bool = True,
        name: str = "label_smoothing_loss",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        check_fraction(label_smoothing=label_smoothing)
        self.label_smoothing, self.from_logits = label_smoothing, from_logits
        self.ignore_class = check_ignore_class(ignore_class)

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        batch = read_labels(
            y_true, y_pred, sample_weight, self.ignore_class, self.from_logits, is_loss=True
        )
        total = total_surprise(batch, self.label_smoothing)
        # Replicas add their gradients up, so each divides by the labels of them all.
        count = replicas.mean(ops.sum(batch.real)) * replicas.count()
        return total / ops.maximum(count, 1.0) + batch.flaw

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in ("label_smoothing", "from_logits", "name")}
        return config | labels.store_ignore_class(self.ignore_class)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**upgrade_objective(config))
