"""A user's own Keras model, presented as a `Decodable`."""

from keras_transformer.models.adapters.adapter import Adapter, adapt

__all__ = ["Adapter", "adapt"]
