"""Which labels count, and each one's cross-entropy: what the loss and the metrics share."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_transformer import backends, internals
from keras_transformer._common import Tensor
from keras_transformer.backends import checked
from keras_transformer.cross_entropy import cross_entropy

IgnoreClass = int | str | None

_SMALLEST_PROBABILITY = 1e-37  # near the end of float32's range
_FEW_CLASSES = 1024


class Labelled(NamedTuple):
    """A batch as a list of `N` predictions."""

    labels: Tensor  # (N,), each within the classes
    scores: Tensor  # (N, V), in float32 or wider
    real: Tensor  # (N,): 1.0 where the label counts, and else 0.0
    weights: Tensor  # (N,): `real` times the caller's weights
    before_softmax: bool  # whether `scores` are what the model's last softmax was given


def check_ignore_class(ignore_class: IgnoreClass) -> IgnoreClass:
    if isinstance(ignore_class, int | np.integer):
        return int(ignore_class)
    if ignore_class not in (None, "auto"):
        raise ValueError(f'`ignore_class` must be "auto", None or a label, not {ignore_class!r}.')
    return ignore_class


def read_labels(
    y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None, ignore_class: IgnoreClass
) -> Labelled:
    """Line up labels and scores. Labels that carry a mask say for themselves which are padding."""
    own_mask, mask = internals.mask_of(y_true), internals.mask_of(y_pred)
    if backends.name() == "jax" and not backends.has_value(y_true):
        # JAX's training step drops the mask after the loss, but the metrics get the same labels.
        mask = internals.lent_mask(y_true, mask)
    logits = internals.logits_of(y_pred)
    scores = ops.convert_to_tensor(y_pred if logits is None else logits)
    labels = _for_each_prediction(ops.convert_to_tensor(y_true), scores)
    mask = mask if own_mask is None else own_mask
    if mask is not None and len(mask.shape) > len(labels.shape):  # it is of tokens since pooled
        mask = None

    real = ops.ones_like(labels, "bool")
    if mask is not None:
        real &= _spread(ops.cast(mask, "bool"), labels)
    weights = ops.ones_like(labels, backends.wide_dtype(scores))
    if sample_weight is not None:
        weights *= _spread(ops.cast(ops.convert_to_tensor(sample_weight), weights.dtype), labels)
    if ignore_class == "auto":
        ignore_class = 0 if own_mask is None and len(labels.shape) > 1 else None
        if ignore_class == 0:
            unclear = _zero_is_no_pad(labels, None if mask is None else real)
            weights = checked(weights, unclear & ops.not_equal(weights, 0), _AMBIGUOUS)
    if ignore_class is not None:
        real &= ops.not_equal(labels, ignore_class)

    classes = scores.shape[-1]
    weights = checked(
        weights,
        real & ((labels < 0) | (labels >= classes)),
        f"A label lies outside the {classes} classes, 0 to {classes - 1}. If it marks what should "
        "not count, as -100 often does, pass it as `ignore_class`.",
    )
    real = ops.cast(real, weights.dtype)
    return Labelled(
        ops.ravel(ops.clip(labels, 0, classes - 1)),
        ops.cast(ops.reshape(scores, (-1, classes)), weights.dtype),
        ops.ravel(real),
        ops.ravel(real * weights),
        before_softmax=logits is not None,
    )


_AMBIGUOUS = (
    "A label of 0 stands where padding cannot. If 0 is a class like any other, pass "
    "`ignore_class=None`. If it marks labels that should not count, pass `ignore_class=0`."
)


def _zero_is_no_pad(labels: Tensor, mask: Tensor | None) -> Tensor:
    """Where a 0 lies inside the mask and before its end or, with none, between other labels."""
    zero = ops.equal(labels, 0)
    others = ops.cast(~zero if mask is None else mask, "int32")
    so_far = ops.cumsum(others, axis=-1)
    more_follow = so_far < ops.sum(others, axis=-1, keepdims=True)
    return zero & more_follow & (so_far > 0 if mask is None else mask)


def _for_each_prediction(labels: Tensor, scores: Tensor) -> Tensor:
    if len(labels.shape) == len(scores.shape) and labels.shape[-1] == 1:
        labels = labels[..., 0]
    sizes = zip(labels.shape, scores.shape, strict=False)
    if len(labels.shape) != len(scores.shape) - 1 or any(
        None not in pair and pair[0] != pair[1] for pair in sizes
    ):
        raise ValueError(
            f"Logits of shape {tuple(scores.shape)} need integer labels of shape "
            f"{tuple(scores.shape[:-1])}, but the labels have shape {tuple(labels.shape)}."
        )
    return ops.cast(labels, "int32")


def _spread(x: Tensor, labels: Tensor) -> Tensor:
    """One value for each row, or for each label, in a shape that broadcasts to the labels."""
    if len(x.shape) > len(labels.shape):
        return ops.squeeze(x, -1)
    return x[(..., *[None] * (len(labels.shape) - len(x.shape)))]


def surprise(batch: Labelled, from_logits: bool, smoothing: float = 0.0) -> Tensor:
    """Each label's cross-entropy, `(N,)`, and 0 where it does not count."""
    scores = batch.scores
    if batch.before_softmax:
        losses = cross_entropy(batch.labels, scores, smoothing)
    elif not from_logits:
        losses = cross_entropy(batch.labels, _logarithms(scores), smoothing)
    elif scores.shape[-1] <= _FEW_CLASSES or backends.has_value(scores):
        logits = ops.where(_are_probabilities(scores), _logarithms(scores), scores)
        losses = cross_entropy(batch.labels, logits, smoothing)
    elif not smoothing:  # only each label's own probability is needed
        own = ops.take_along_axis(scores, batch.labels[:, None], axis=1)[:, 0]
        plain = cross_entropy(batch.labels, scores)
        losses = ops.where(_are_probabilities(scores), -_logarithms(own), plain)
    else:  # in a graph, that choice would cost every step a pass over its largest tensor
        losses = checked(
            cross_entropy(batch.labels, scores, smoothing),
            _are_probabilities(scores),
            "The model gives probabilities, not logits. Leave its last softmax out, or pass "
            "`from_logits=False`.",
        )
    return ops.where(batch.real > 0, losses, 0.0)


def _logarithms(probabilities: Tensor) -> Tensor:
    return ops.log(ops.maximum(probabilities, _SMALLEST_PROBABILITY))


def _are_probabilities(scores: Tensor) -> Tensor:
    """Whether the first rows came from a softmax that Keras has lost track of.

    `TimeDistributed` loses it, and so does JAX before the metrics. A masked softmax gives zeros.
    """
    rows = ops.stop_gradient(scores[:64])
    sums = ops.sum(rows, axis=1)
    shares = ops.all(rows >= 0) & ops.all((ops.abs(sums - 1) < 0.01) | ops.equal(sums, 0))
    return shares & ops.any((rows > 0) & (rows < 1))
