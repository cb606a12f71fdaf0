"""How a model that predicts tokens meets `compile` and `fit`: padding counts nowhere."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer.layers.masks import all_of
from keras_transformer.losses.labels import within_classes
from keras_transformer.support import backends, internals
from keras_transformer.support.common import Tensor


class Counted(NamedTuple):
    """Labels and logits that carry a mask of what counts."""

    labels: Any
    logits: Any
    real: Tensor | None = None  # that mask
    flaw: Tensor = 0.0  # see `losses.labels.Labelled`


def without_padding(model: Any, x: Any, labels: Any, logits: Any, for_loss: bool) -> Counted:
    nested = keras.tree.is_nested(labels) or keras.tree.is_nested(logits)
    if labels is None or nested or len(logits.shape) != 3:  # a subclass's own predictions
        return Counted(labels, logits)
    real, flaw = all_of(ops.ones(ops.shape(labels)[:2], "bool"), model.target_mask(x)), 0.0
    if len(labels.shape) == 2 or labels.shape[-1] == 1:  # not one-hot
        ids, classes = ops.reshape(labels, ops.shape(real)), logits.shape[-1]
        ignored = {model.pad_id, *_ignored_classes(model.loss if for_loss else ())} - {None}
        real = all_of(real, ids >= 0, *(ops.not_equal(ids, id_) for id_ in ignored))
        if for_loss:
            real, flaw = within_classes(ids, real, classes)
        real &= ids < classes
        labels = ops.clip(labels, 0, classes - 1)  # Keras's losses look at masked ones too
    labels = ops.copy(labels)  # the caller's own must not gain a mask
    return Counted(internals.with_mask(labels, real), internals.with_mask(logits, real), real, flaw)


def check_objectives(model: Any, given: dict[str, Any]) -> None:
    objectives = [given.get(name) for name in ("loss", "metrics", "weighted_metrics")]
    if model.pad_id != 0 and 0 in _ignored_classes(objectives):
        raise ValueError(
            f"The loss or a metric ignores id 0, but this model pads with {model.pad_id}. "
            "Leave `ignore_class` out."
        )


def run_step(model: Any, step: Callable[..., Any], *arguments: Any) -> Any:
    """Under XLA, if the choice was left open and the batch is packed.

    Packed batches have few shapes and no padding, and then XLA is the faster. For any others, a
    plain graph is: it leaves the padding out, and is not compiled again for each length.
    """
    may_compile = model.chooses_xla and backends.is_plain_tensorflow() and not model.run_eagerly
    if may_compile and model.distribute_strategy.num_replicas_in_sync == 1:
        x, *_ = keras.utils.unpack_x_y_sample_weight(*arguments)
        if isinstance(x, Mapping) and any(str(key).startswith("packed_") for key in x):
            step = backends.compiled_by_xla(step)
    return step(*arguments)


def refuse_class_weight(given: dict[str, Any]) -> None:
    if given.get("class_weight"):
        raise ValueError(
            "Keras applies `class_weight` to whole rows, not to tokens. Give `sample_weight` a "
            "weight for each label instead, such as `weights[labels]`."
        )


def _ignored_classes(objectives: Any) -> list[int]:
    """Those of our loss and metrics, and of Keras's sparse cross-entropy."""
    found = (getattr(x, "ignore_class", None) for x in keras.tree.flatten(objectives))
    return [ignored for ignored in found if isinstance(ignored, int)]
