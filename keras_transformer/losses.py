"""Section 5.4 of the paper: cross-entropy with label smoothing."""

from typing import Any

import keras
from keras import ops

from keras_transformer import replicas
from keras_transformer._common import Tensor, check_fraction, register
from keras_transformer.labels import IgnoreClass, check_ignore_class, read_labels, surprise

__all__ = ["LabelSmoothingLoss"]


@register
class LabelSmoothingLoss(keras.losses.Loss):
    """Cross-entropy of logits `(..., V)` against integer labels, averaged over those that count.

    A label under Keras's mask never counts.

    Args:
        label_smoothing: The share of each label's probability spread over all `V` classes.
        ignore_class: One more label to leave out, or None. "auto" leaves out 0 where the labels
            are sequences, and refuses a 0 that cannot be padding.
        from_logits: False says that the model ends in a softmax.

    >>> logits = ops.log(ops.array([[[0.1, 0.2, 0.6, 0.1]] * 3]))
    >>> round(float(LabelSmoothingLoss()(ops.array([[2, 0, 0]]), logits)), 4)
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
        batch = read_labels(y_true, y_pred, sample_weight, self.ignore_class)
        total = ops.sum(batch.weights * surprise(batch, self.from_logits, self.label_smoothing))
        # Replicas add their gradients up, so each divides by the labels of them all.
        return total / ops.maximum(replicas.mean(ops.sum(batch.real)) * replicas.count(), 1.0)

    def get_config(self) -> dict[str, Any]:
        names = "label_smoothing", "ignore_class", "from_logits", "name"
        return {name: getattr(self, name) for name in names}
