"""Metrics averaged over real tokens, so that they do not depend on how tokens are batched."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Tensor, register
from keras_transformer._tokens import cross_entropy, flatten_tokens

__all__ = ["Perplexity", "TokenAccuracy"]


class _TokenMean(keras.metrics.Mean):
    def __init__(self, ignore_class: int | None, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.ignore_class = ignore_class

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        labels, logits, weights = flatten_tokens(y_true, y_pred, sample_weight, self.ignore_class)
        super().update_state(self._measure(labels, logits), sample_weight=weights)

    def _measure(self, labels: Tensor, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"ignore_class": self.ignore_class, "name": self.name}


@register
class Perplexity(_TokenMean):
    """`exp` of the mean cross-entropy, without smoothing, of logits against integer labels.

    >>> logits = ops.log(ops.array([[[0.1, 0.2, 0.6, 0.1]] * 3]))
    >>> round(float(Perplexity()(ops.array([[2, 0, 0]]), logits)), 4)
    1.6667
    """

    def __init__(self, *, ignore_class: int | None = 0, name: str = "perplexity") -> None:
        super().__init__(ignore_class, name)

    def _measure(self, labels: Tensor, logits: Tensor) -> Tensor:
        return cross_entropy(labels, logits)

    def result(self) -> Tensor:
        return ops.exp(super().result())


@register
class TokenAccuracy(_TokenMean):
    """The share of real tokens whose label has the highest logit.

    >>> float(TokenAccuracy()(ops.array([[1, 2, 0]]), ops.array([[[0.0, 1.0, 0.0]] * 3])))
    0.5
    """

    def __init__(self, *, ignore_class: int | None = 0, name: str = "token_accuracy") -> None:
        super().__init__(ignore_class, name)

    def _measure(self, labels: Tensor, logits: Tensor) -> Tensor:
        return ops.cast(ops.equal(ops.argmax(logits, axis=1), labels), "float32")
