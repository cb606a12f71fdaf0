"""Section 5.4 of the paper: cross-entropy with label smoothing."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Tensor, check_fraction, register
from keras_transformer._tokens import cross_entropy, flatten_tokens, is_real

__all__ = ["LabelSmoothingLoss"]


@register
class LabelSmoothingLoss(keras.losses.Loss):
    """Cross-entropy of logits `(..., V)` against integer labels, averaged over real tokens.

    Args:
        label_smoothing: The share of each label's probability spread over all `V` classes.
        ignore_class: The label that marks padding, or None.

    >>> logits = ops.log(ops.array([[[0.1, 0.2, 0.6, 0.1]] * 3]))
    >>> round(float(LabelSmoothingLoss()(ops.array([[2, 0, 0]]), logits)), 4)
    0.6279
    """

    def __init__(
        self,
        label_smoothing: float = 0.1,
        ignore_class: int | None = 0,
        *,
        name: str = "label_smoothing_loss",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        check_fraction(label_smoothing=label_smoothing)
        self.label_smoothing, self.ignore_class = label_smoothing, ignore_class

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        labels, logits, weights = flatten_tokens(y_true, y_pred, sample_weight, self.ignore_class)
        # Keras will divide by the number of tokens, padding and all.
        real_share = ops.mean(is_real(labels, self.ignore_class))
        return super().__call__(labels, logits, ops.divide_no_nan(weights, real_share))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cross_entropy(y_true, y_pred, self.label_smoothing)

    def get_config(self) -> dict[str, Any]:
        return {
            "label_smoothing": self.label_smoothing,
            "ignore_class": self.ignore_class,
            "name": self.name,
        }
