"""How a model that predicts tokens meets `compile` and `fit`: padding counts nowhere."""

import inspect
from typing import Any, Protocol, runtime_checkable

import keras
from keras import ops

from keras_transformer import backends, internals, replicas
from keras_transformer._common import Tensor
from keras_transformer.labels import within_classes
from keras_transformer.layers.base import Composite
from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.layers.masks import all_of


@runtime_checkable
class IgnoresClass(Protocol):
    """Our loss and metrics, and Keras's sparse cross-entropy."""

    ignore_class: int | str | None


class FitsTokens(NotRecomputed, Composite, keras.Model):
    pad_id: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._token_loss = keras.metrics.Mean(name="loss")

    def target_mask(self, inputs: Any) -> Tensor | None:
        """`(B, T)`, False where the logits of these inputs stand for padding."""
        raise NotImplementedError

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Tensor | None:
        return self.target_mask(inputs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras, but TensorFlow compiles the step with XLA on a CPU too."""
        given = inspect.signature(super().compile).bind(*args, **kwargs).arguments
        objectives = [given.get(name) for name in ("loss", "metrics", "weighted_metrics")]
        if self.pad_id != 0 and 0 in _ignored_classes(objectives):
            raise ValueError(
                f"The loss or a metric ignores id 0, but this model pads with {self.pad_id}. "
                "Leave `ignore_class` out."
            )
        if (
            backends.name() == "tensorflow"
            and given.get("jit_compile", "auto") == "auto"
            and not given.get("run_eagerly")
            and self.distribute_strategy.num_replicas_in_sync == 1
        ):
            given["jit_compile"] = True
        super().compile(**given)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras restores no optimiser for a class that overrides `compile`, unless it has this too.
        if config:
            self.compile(**keras.saving.deserialize_keras_object(config))
            if self.optimizer is not None:
                self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras, but for `class_weight`, which it would apply to whole rows."""
        if inspect.signature(super().fit).bind(*args, **kwargs).arguments.get("class_weight"):
            raise ValueError(
                "Keras applies `class_weight` to whole rows, not to tokens. Give `sample_weight` a "
                "weight for each label instead, such as `weights[labels]`."
            )
        return super().fit(*args, **kwargs)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        y, y_pred, real, flaw = self._without_padding(x, y, y_pred, _ignored_classes(self.loss))
        loss = super().compute_loss(x, y, y_pred, sample_weight, training) + flaw
        tokens = 1.0 if real is None else replicas.mean(ops.sum(ops.cast(real, "float32")))
        self._token_loss.update_state(loss * replicas.count(), tokens)  # Keras divided by them
        return loss

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        y, y_pred, *_ = self._without_padding(x, y, y_pred, None)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def _without_padding(
        self, x: Any, labels: Any, logits: Any, ignored: list[int] | None
    ) -> tuple[Any, Any, Tensor | None, Tensor]:
        """Labels and logits that carry a mask of what counts; that mask; and a `Labelled.flaw`.

        `ignored` are the loss's own classes to leave out, and None for the metrics.
        """
        nested = keras.tree.is_nested(labels) or keras.tree.is_nested(logits)
        if labels is None or nested or len(logits.shape) != 3:  # a subclass's own predictions
            return labels, logits, None, 0.0
        real, flaw = all_of(ops.ones_like(logits[..., 0], "bool"), self.target_mask(x)), 0.0
        if len(labels.shape) == 2 or labels.shape[-1] == 1:  # not one-hot
            ids, classes = ops.reshape(labels, ops.shape(real)), logits.shape[-1]
            rules = [ops.not_equal(ids, id_) for id_ in {self.pad_id, *(ignored or ())} - {None}]
            real = all_of(real, ids >= 0, *rules)
            if ignored is not None:
                real, flaw = within_classes(ids, real, classes)
            real &= ids < classes
            labels = ops.clip(labels, 0, classes - 1)  # Keras's losses look at masked ones too
        labels = ops.copy(labels)  # the caller's own must not gain a mask
        return internals.with_mask(labels, real), internals.with_mask(logits, real), real, flaw

    @property
    def metrics(self) -> list[keras.Metric]:
        """Keras's own "loss" weights batches by rows. The one reported here counts tokens."""
        return [self._token_loss, *(metric for metric in super().metrics if metric.name != "loss")]


def _ignored_classes(objectives: Any) -> list[int]:
    found = (x.ignore_class for x in keras.tree.flatten(objectives) if isinstance(x, IgnoresClass))
    return [ignored for ignored in found if isinstance(ignored, int)]
