"""Which labels count, and each one's cross-entropy: what the loss and the metrics share."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from keras import ops

from keras_transformer.compat.configs import ZERO_IN_SEQUENCES
from keras_transformer.losses.cross_entropy import cross_entropy
from keras_transformer.losses.factors import LazyLogits, factors_of
from keras_transformer.support import backends, internals
from keras_transformer.support.common import Tensor
from keras_transformer.support.refusals import checked_figure

IgnoreClass = int | str | None

_SMALLEST_PROBABILITY = 1e-37  # near the end of float32's range
_FEW_CLASSES = 1024
_PAD_IDS: WeakKeyDictionary[Any, dict[int, int | None]] = WeakKeyDictionary()  # by vocabulary size


class Labelled(NamedTuple):
    """A batch as a list of `N` predictions."""

    scores: Tensor | LazyLogits  # (N, V), in float32 or wider
    kind: str  # "logits" before a known softmax, "probabilities" if declared, or else "either"
    labels: Tensor  # (N,), each within the classes
    real: Tensor  # (N,): 1.0 where the label counts, and else 0.0
    weights: Tensor  # (N,): `real` times the caller's weights
    flaw: Tensor  # 0.0, to add to a figure; NaN where compiled code met a label to refuse


def check_ignore_class(ignore_class: IgnoreClass) -> IgnoreClass:
    if isinstance(ignore_class, int | np.integer):
        return int(ignore_class)
    if ignore_class not in (None, "auto", ZERO_IN_SEQUENCES):
        raise ValueError(f'`ignore_class` must be "auto", None or a label, not {ignore_class!r}.')
    return ignore_class


def store_ignore_class(ignore_class: IgnoreClass) -> dict[str, IgnoreClass]:
    """For a config. The default is left out, since a stored "auto" has an older meaning."""
    return {} if ignore_class == "auto" else {"ignore_class": ignore_class}


def over_vocabulary(logits: Tensor, mask: Tensor | None, pad_id: int | None) -> Tensor:
    """`logits`, with their mask, and knowing which label is padding.

    A copy of the mask knows it too, since Keras hands that on through a cast or a softmax. So does
    the model, for the loss in its own step, since arithmetic on the logits would lose both.
    """
    if (model := internals.outermost_layer()) is not None:
        _PAD_IDS.setdefault(model, {})[logits.shape[-1]] = pad_id
    mask = None if mask is None else ops.logical_and(mask, True)
    for carrier in (logits,) if mask is None else (logits, mask):
        internals.note(carrier, "pad_ids", {logits.shape[-1]: pad_id})
    return internals.with_mask(logits, mask)


def read_labels(
    y_true: Tensor,
    y_pred: Tensor,
    sample_weight: Tensor | None,
    ignore_class: IgnoreClass,
    from_logits: bool = True,
    is_loss: bool = False,
    lazily: bool = True,
) -> Labelled:
    """A label counts unless Keras's mask hides it, it is negative, or it is `ignore_class`.

    `lazily`, those that do not may be left out of the list.
    """
    logits = internals.logits_of(y_pred)
    scores = ops.convert_to_tensor(y_pred if logits is None else logits)
    labels, classes = _for_each_prediction(ops.convert_to_tensor(y_true), scores), scores.shape[-1]
    mask, pad_id = _padding(y_true, y_pred, is_loss)
    if mask is None and not (is_loss or isinstance(ignore_class, int)):
        _require_no_lost_mask(y_true)
    if ignore_class == "auto":
        ignore_class = pad_id
    elif ignore_class == ZERO_IN_SEQUENCES:
        ignore_class = 0 if len(labels.shape) > 1 and internals.mask_of(y_true) is None else None

    real = labels >= 0
    if mask is not None and len(mask.shape) <= len(labels.shape):  # else of tokens since pooled
        real &= _spread(ops.cast(mask, "bool"), labels)
    if ignore_class is not None:
        real &= ops.not_equal(labels, ignore_class)
    real, flaw = within_classes(labels, real, classes)

    weights = real = ops.cast(real, backends.wide_dtype(scores))
    if sample_weight is not None:
        weights = real * _spread(ops.cast(ops.convert_to_tensor(sample_weight), real.dtype), labels)
    each = [ops.ravel(x) for x in (ops.clip(labels, 0, classes - 1), real, weights)]
    factors = factors_of(scores) if lazily and (from_logits or logits is not None) else None
    if factors is not None:
        scores, places = LazyLogits.at(factors, real > 0)
        each = [backends.take_rows(x, places) for x in each]
    else:
        scores = ops.cast(ops.reshape(scores, (-1, classes)), real.dtype)
    kind = "logits" if logits is not None else "either" if from_logits else "probabilities"
    return Labelled(scores, kind, each[0], each[1], each[2], ops.cast(flaw, real.dtype))


def within_classes(labels: Tensor, real: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Refuse a `real` label that has no class. Gives the labels that are left, and a `flaw`."""
    message = (
        f"A label lies outside the {classes} classes, 0 to {classes - 1}. If it marks what should "
        "not count, pass it as `ignore_class`."
    )
    flaw = checked_figure(ops.zeros(()), real & (labels >= classes), message)
    return real & (labels < classes) & ops.not_equal(flaw, 1), flaw  # so a graph checks first


def _padding(y_true: Tensor, y_pred: Tensor, is_loss: bool) -> tuple[Tensor | None, int | None]:
    """The predictions' mask and pad id. Labels that carry a mask say it all for themselves."""
    if (own_mask := internals.mask_of(y_true)) is not None:
        return own_mask, None
    mask = internals.mask_of(y_pred)
    notes = (internals.noted(x, "pad_ids") for x in (y_pred, internals.logits_of(y_pred), mask))
    pad_ids = next(filter(None, notes), None)
    if pad_ids is None and len(y_pred.shape) > 2 and (model := internals.model_in_step()):
        pad_ids = _PAD_IDS.get(model)
    pad_id = (pad_ids or {}).get(y_pred.shape[-1])
    # JAX's training step drops both after the loss, but the metrics get the same labels.
    if not _jax_step(y_true):
        return mask, pad_id
    if is_loss:
        internals.note(y_true, "padding", (mask, pad_id))
    return internals.noted(y_true, "padding") or (mask, pad_id)


def note_padding(ids: Tensor) -> None:
    """Say that a training step masks these ids, which JAX hides from its metrics."""
    if internals.is_training() and (step := _jax_step(ids)):
        internals.note(step, f"masked_{ids.shape}", True)


def _jax_step(x: Tensor) -> Any:
    """On JAX, what stands for the step that `x` belongs to: its tracing or, eagerly, its model."""
    return backends.name() == "jax" and (internals.jax_trace(x) or internals.model_in_step())


def _require_no_lost_mask(y_true: Tensor) -> None:
    step = _jax_step(y_true)
    was_masked = step and internals.noted(step, f"masked_{y_true.shape[:2]}")
    if was_masked and internals.noted(y_true, "padding") is None:
        raise ValueError(
            "When Keras trains on JAX, it hands the padding mask to the loss alone, so this metric "
            "would count padding. Train with `LabelSmoothingLoss`, which hands it on, or give the "
            "metric the label of padding as `ignore_class`."
        )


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


def likeliest(batch: Labelled) -> Tensor:
    """Each prediction's best class, `(N,)`."""
    scores = batch.scores
    return scores.argmax() if isinstance(scores, LazyLogits) else ops.argmax(scores, axis=1)


def total_surprise(batch: Labelled, smoothing: float) -> Tensor:
    """The weighted sum of the labels' cross-entropies."""
    if isinstance(batch.scores, LazyLogits):
        return batch.scores.total_cross_entropy(batch.labels, batch.weights, smoothing)
    return ops.sum(batch.weights * surprise(batch, smoothing))


def surprise(batch: Labelled, smoothing: float = 0.0) -> Tensor:
    """Each label's cross-entropy, `(N,)`, and 0 where it does not count."""
    scores = batch.scores
    if isinstance(scores, LazyLogits):
        losses = scores.cross_entropy(batch.labels, smoothing)
    elif batch.kind == "logits":
        losses = cross_entropy(batch.labels, scores, smoothing)
    elif batch.kind == "probabilities":
        losses = cross_entropy(batch.labels, _logarithms(scores), smoothing)
    elif scores.shape[-1] <= _FEW_CLASSES or backends.has_value(scores):
        logits = ops.where(_are_probabilities(scores), _logarithms(scores), scores)
        losses = cross_entropy(batch.labels, logits, smoothing)
    elif not smoothing:  # only each label's own probability is needed
        own = ops.take_along_axis(scores, batch.labels[:, None], axis=1)[:, 0]
        plain = cross_entropy(batch.labels, scores)
        losses = ops.where(_are_probabilities(scores), -_logarithms(own), plain)
    else:  # in a graph, that choice would cost every step a pass over its largest tensor
        losses = checked_figure(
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
