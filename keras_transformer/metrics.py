"""Metrics over real tokens, so that they do not depend on how tokens are batched.

They count the labels that `LabelSmoothingLoss` counts, and `ignore_class` means the same.
"""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_transformer.compat.configs import upgrade_objective
from keras_transformer.losses.labels import (
    IgnoreClass,
    Labelled,
    check_ignore_class,
    likeliest,
    read_labels,
    store_ignore_class,
    surprise,
)
from keras_transformer.support import internals
from keras_transformer.support.common import Tensor, register
from keras_transformer.support.labels import OUTSIDE, Tags, label_names

__all__ = ["Perplexity", "SpanF1", "TokenAccuracy"]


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
        return {"name": self.name} | store_ignore_class(self.ignore_class)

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


@register
class SpanF1(keras.metrics.Metric):
    """The F1 of whole spans, from a tagger's logits `(B, T, tags)` and its labels `(B, T)`.

    A span is a "B-X" and the "I-X"s that follow it, and is right only if all of it is. That is the
    strict IOB2 score of seqeval. A label that does not count, such as -100, is passed over.

    Args:
        labels: The names of the tags, in the order of the logits.

    >>> truth, found = ops.array([[1, -100, 2, 0, 1]]), ops.one_hot(ops.array([[1, 0, 2, 0, 0]]), 3)
    >>> round(float(SpanF1(["O", "B-LOC", "I-LOC"])(truth, found)), 3)
    0.667
    """

    def __init__(self, labels: Sequence[str], *, name: str = "span_f1") -> None:
        super().__init__(name=name, dtype="float32")
        self.labels = label_names(labels)
        if not any(Tags.of(labels).begins):
            raise ValueError(f'No span can begin, since none of {labels!r:.80} starts with "B-".')
        self.counts = self.add_variable((2,), "zeros", name="counts")  # right; true and predicted
        internals.set_direction(self, "up")

    @internals.without_autograph
    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        shape = tuple(getattr(y_pred, "shape", ()))
        if len(shape) != 3 or shape[-1] != len(self.labels):
            raise ValueError(f"Expected logits (batch, T, {len(self.labels)}), but got {shape}.")
        batch = read_labels(y_true, y_pred, sample_weight, None, lazily=False)
        # Move the labels that count to the front, so that each follows the one before it.
        places = ops.arange(size := ops.shape(batch.real)[0], dtype="int32")
        order = ops.argsort(ops.where(batch.real > 0, places, places + size))
        truth, found, weights = (
            ops.take(x, order) for x in (batch.labels, likeliest(batch), batch.weights)
        )
        row = ops.where(ops.take(batch.real, order) > 0, order // ops.shape(y_pred)[1], -1)
        follows = ops.equal(row, ops.roll(row, 1)) & (places > 0) & (row >= 0)
        (begins, goes_on), (found_begins, found_goes_on) = (
            self._spans(tags, follows) for tags in (truth, found)
        )

        # A true span is missed if the two disagree on whether it goes on, anywhere in it.
        span = ops.cumsum(ops.cast(~goes_on, "int32")) - 1
        differs = ops.cast(ops.roll(ops.logical_xor(goes_on, found_goes_on), -1), "int32")
        is_whole = ops.equal(ops.take(ops.segment_sum(differs, span, size), span), 0)
        right = begins & ops.equal(truth, ops.cast(found, truth.dtype)) & is_whole
        right, true, predicted = (
            ops.sum(ops.cast(x, weights.dtype) * weights) for x in (right, begins, found_begins)
        )
        counts = ops.stack([right, true + predicted]) + batch.flaw
        self.counts.assign_add(ops.cast(counts, "float32"))

    def _spans(self, tags: Tensor, follows: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each tag begins a span, and whether it goes on with the one before it."""
        known = Tags.of(self.labels)
        kind, begins = (ops.take(ops.array(x, "int32"), tags) for x in (known.kind, known.begins))
        same = ops.equal(kind, ops.roll(kind, 1)) & ops.not_equal(kind, OUTSIDE)
        return begins > 0, follows & same & ops.equal(begins, 0)

    def result(self) -> Tensor:
        return ops.divide_no_nan(2 * self.counts[0], self.counts[1])

    def get_config(self) -> dict[str, Any]:
        return {"labels": self.labels, "name": self.name}
