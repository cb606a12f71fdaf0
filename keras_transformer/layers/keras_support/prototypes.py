"""A user's own attention, feed-forward network or block, which is copied by its config."""

import dataclasses
import inspect
from typing import Any, Self

import keras

from keras_transformer.layers.keras_support import signatures
from keras_transformer.support import internals

_OF_THE_PATTERN = {"positions", "sliding_window"}  # no other layer would make up for these


@dataclasses.dataclass(frozen=True, eq=False)
class Prototype:
    """It holds a layer that never runs. In here, Keras does not take that for a part."""

    layer: keras.Layer
    index: int = 0  # of the block that it is for

    @classmethod
    def of(cls, name: str, given: Any) -> Self | None:
        """From a layer, or from what `serialize` made of one."""
        if given is None or isinstance(given, cls):
            return given
        if isinstance(given, dict):
            stored = {key: value for key, value in given.items() if key != "per_token"}
            layer = keras.saving.deserialize_keras_object(stored)
            if given.get("per_token") is not None:
                layer.per_token = given["per_token"]
            return cls(layer)
        if not isinstance(given, keras.Layer):
            raise ValueError(f"`{name}` must be a Keras layer, such as `Mine(...)`, not {given!r}.")
        return cls(clone(given))

    def serialize(self) -> dict[str, Any]:
        stored = keras.saving.serialize_keras_object(self.layer)
        stored["config"] = _taken_by(self.layer, stored["config"])
        return stored | {"per_token": vars(self.layer).get("per_token")}

    def sibling(self, index: int) -> Self:
        return dataclasses.replace(self, index=index)

    def make(self, options: dict[str, Any], part: dict[str, Any]) -> keras.Layer:
        """A copy. If it is one of ours, it takes those `options` that it leaves at the default."""
        cls = type(self.layer)
        ours: Any = next(filter(signatures.is_ours, cls.__mro__), None)
        own = signatures.parameters(ours.__init__) if ours else {}
        defaults = {name: parameter.default for name, parameter in own.items()}
        wanted = {
            name: value
            for name, value in options.items()
            if (name in defaults or not ours)
            and not _is_default(value, defaults.get(name))
            and (name not in defaults or _is_default(self.layer.argument(name), defaults[name]))
        }
        taken = signatures.accepted(cls.__init__, {n: wanted[n] for n in wanted if n in defaults})
        needed = wanted.keys() - {"dropout", "kernel_initializer"} if ours else _OF_THE_PATTERN
        for name in sorted(needed & wanted.keys() - taken.keys()):
            raise ValueError(
                f"`{name}` cannot be handed to a {cls.__name__}. Leave it out, or give a subclass "
                "of our layer whose constructor takes `**kwargs`."
            )
        part = part | {"trainable": part["trainable"] and self.layer.trainable}
        layer = clone(self.layer, self.index, **taken, **part)
        internals.name_keywords(layer, "use_causal_mask")
        layer.name, layer.supports_masking = part["name"], True
        return layer


def clone(layer: keras.Layer, index: int | None = None, **changes: Any) -> keras.Layer:
    """A layer with the same config, and no weights yet. An `index` gives it seeds of its own."""
    config = layer.get_config() if index is None else _reseeded(layer.get_config(), index)
    given = layer.made_by.keywords if hasattr(layer, "made_by") else {}
    if inspect.isfunction(given.get("activation")):  # a lambda has no config that loads
        config["activation"] = given["activation"]
    config = _taken_by(layer, config | changes)
    classes = {type(part).__name__: type(part) for part in internals.all_layers_in(layer)}
    with keras.saving.custom_object_scope(classes):
        copy = type(layer).from_config(config)
    if "per_token" in vars(layer):
        copy.per_token = layer.per_token
    return copy


def _taken_by(layer: keras.Layer, config: dict[str, Any]) -> dict[str, Any]:
    """Keras's automatic config has its own arguments, even for a constructor without `**kwargs`."""
    if hasattr(layer, "made_by"):  # our `from_config` sees to that
        return config
    of_keras = {key: x for key, x in config.items() if key in ("name", "trainable", "dtype")}
    refused = of_keras.keys() - signatures.accepted(type(layer).__init__, of_keras).keys()
    return {name: value for name, value in config.items() if name not in refused}


def _reseeded(config: Any, index: int) -> Any:
    """Equal seeds would make every copy start with the same weights."""
    if isinstance(config, list):
        return [_reseeded(item, index) for item in config]
    if not isinstance(config, dict):
        return config
    seed = (
        {"seed": (config["seed"] * 1009 + index) % 2**31}
        if isinstance(config.get("seed"), int)
        else {}
    )
    return {key: _reseeded(value, index) for key, value in config.items()} | seed


def _is_default(value: Any, default: Any) -> bool:
    if default == "glorot_uniform" and isinstance(value, keras.initializers.GlorotUniform):
        return value.get_config()["seed"] is None
    return bool(value is default or value == default)
