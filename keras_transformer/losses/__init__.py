"""The loss, and what it shares with the metrics."""

from keras_transformer.losses.label_smoothing import LabelSmoothingLoss

__all__ = ["LabelSmoothingLoss"]
