"""A user's own Keras model, presented as `models.protocol` asks."""

from keras_transformer.models.adapters.presenting import Adapter, adapt

__all__ = ["Adapter", "adapt"]
