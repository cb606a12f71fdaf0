"""A model's config, from which Keras builds it again, even if a user has subclassed it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

import keras

from keras_transformer.layers import migration, parts
from keras_transformer.layers.feed_forward import serialize_activation

_KERAS_ARGUMENTS = ("name", "trainable", "dtype")


class Storable(keras.Model):
    """For a model that keeps each argument of its constructor as an attribute of that name."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls, *args, **kwargs)
        # Inside a partial, Keras does not take the arguments for parts of the model.
        object.__setattr__(model, "_made_by", functools.partial(cls, *args, **kwargs))
        return model

    def get_config(self) -> dict[str, Any]:
        init = type(self).__init__
        if init.__module__.startswith("keras_transformer."):
            config = {name: self._stored_argument(name) for name in _named_parameters(init)}
        else:  # a subclass may rename, fix or add arguments, so it is given what it was given
            config = self._given_arguments()
            config |= {name: getattr(self, name) for name in migration.keys_for(type(self))}
        config |= {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
        changes = parts.describe(self)
        return config | {"parts": changes} if changes else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(migration.upgrade(cls, config))
        changes = config.pop("parts", {})
        if not inspect.getfullargspec(cls.__init__).varkw:
            for name in {*_KERAS_ARGUMENTS, *migration.keys_for(cls)} - {
                *_named_parameters(cls.__init__)
            }:
                config.pop(name, None)
        model = migration.construct(cls, config)
        parts.restore(model, changes)
        return model

    def _stored_argument(self, name: str) -> Any:
        if name == "activation":
            return serialize_activation(self.options.activation)
        return keras.saving.serialize_keras_object(getattr(self, name))

    def _given_arguments(self) -> dict[str, Any]:
        names = [*inspect.getfullargspec(type(self).__init__).args[1:], "vocabulary_size"]
        return dict(zip(names, self._made_by.args, strict=False)) | self._made_by.keywords


def _named_parameters(init: Callable[..., None]) -> list[str]:
    return [name for name in inspect.signature(init).parameters if name not in ("self", "kwargs")]
