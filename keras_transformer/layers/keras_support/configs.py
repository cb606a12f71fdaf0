"""A layer's or a model's config, from which Keras builds it again, even if it is a subclass."""

import inspect
import random
from collections.abc import Callable
from typing import Any, TypeVar

import keras

from keras_transformer.compat import configs as stored
from keras_transformer.layers.keras_support import parts, signatures
from keras_transformer.layers.keras_support.prototypes import Prototype, clone

Layer = TypeVar("Layer", bound=keras.Layer)

_OF_KERAS = ("name", "trainable", "dtype")
_NOT_ARITHMETIC = {*_OF_KERAS, "masking", "dropout", "rate", "seed"}


def arguments(layer: Any) -> dict[str, Any]:
    """Those of its constructor, as a config holds them."""
    return {name: _serialized(name, value) for name, value in _values(layer).items()}


def of_model(model: Any) -> dict[str, Any]:
    """A model is built by its constructor, so its config also tells what was done to its parts."""
    config = arguments(model)
    config |= {"name": model.name, "trainable": model.trainable, "dtype": model.dtype_policy.name}
    return config | {"parts": changed} if (changed := changes(model)) else config


def _values(layer: Any) -> dict[str, Any]:
    cls: Any = type(layer)
    if signatures.is_ours(cls.__init__):
        inits = (base.__init__ for base in cls.__mro__ if signatures.is_ours(base.__init__))
        values = {name: layer.argument(name) for f in inits for name in signatures.parameters(f)}
    else:  # a subclass may rename, fix or add arguments, so it is given what it was given
        values = dict(zip(_by_place(cls), layer.made_by.args, strict=False))
        values |= {k: v for k, v in layer.made_by.keywords.items() if k not in _OF_KERAS}
        values |= {name: getattr(layer, name) for name in stored.keys_for(cls)}
    return values


def construct(
    cls: type[Layer], config: dict[str, Any], make: Callable[[dict[str, Any]], Layer]
) -> Layer:
    """`make(config)`, for a config of any release, and a constructor that may lack `**kwargs`."""
    config = stored.upgrade(cls, config)
    added = {name: config[name] for name in (*_OF_KERAS, *stored.keys_for(cls)) if name in config}
    refused = added.keys() - signatures.accepted(cls.__init__, added).keys()
    config = {name: value for name, value in config.items() if name not in refused}
    if not signatures.is_ours(cls.__init__) and signatures.is_ours(cls.get_config):
        config |= {
            k: keras.saving.deserialize_keras_object(v) for k, v in config.items() if _is_layer(v)
        }
    layer = make(config)
    if "masking" in refused:
        layer.masking = added["masking"]
    return layer


def changes(layer: keras.Layer) -> dict[str, Any]:
    """What `parts.restore` must do to a layer that its config has built. The rest is refused."""
    for whole in layer.layers if isinstance(layer, keras.Model) else [layer]:
        if hasattr(whole, "options"):  # a block or a stack
            state = random.getstate()  # saving must not move the seeds of what is made later
            fresh = clone(whole)
            random.setstate(state)
            _require_alike(fresh, whole, whole.name)
    return parts.describe(layer)


def _require_alike(fresh: keras.Layer, layer: keras.Layer, path: str) -> None:
    plain, own = _plain_arguments(fresh), _plain_arguments(layer)
    if type(fresh) is not type(layer) or any(own.get(k, v) != v for k, v in plain.items()):
        raise ValueError(
            f"`{path}` was replaced or changed after it was made, so a file would load as another "
            "model. Give it to the constructor as `attention=`, `feed_forward=` or `block=`, or "
            "store the weights alone with `save_weights`."
        )
    if signatures.is_ours(type(layer)) or hasattr(layer, "options"):
        others = dict(parts.direct_parts(layer))
        for name, part in parts.direct_parts(fresh):
            _require_alike(part, others.get(name), f"{path}.{name}")


def _plain_arguments(layer: Any) -> dict[str, Any]:
    try:
        config = _values(layer) if hasattr(layer, "made_by") else layer.get_config()
    except (AttributeError, NotImplementedError):
        return {}
    plain = str | int | float | None
    return {k: v for k, v in config.items() if isinstance(v, plain) and k not in _NOT_ARITHMETIC}


def _by_place(cls: type) -> list[str]:
    """The names of the positional arguments. `*args` are handed on to the next constructor."""
    names = []
    for init in dict.fromkeys(base.__init__ for base in cls.__mro__):  # type: ignore[misc]
        spec = inspect.getfullargspec(init)
        names += spec.args[1:]
        if not spec.varargs:
            break
    return names


def _serialized(name: str, value: Any) -> Any:
    if name in ("attention", "feed_forward", "block") and isinstance(value, keras.Layer):
        value = Prototype(value)
    if isinstance(value, Prototype):
        return value.serialize()
    if name == "block" and isinstance(value, tuple | list):
        return [_serialized(name, item) for item in value]
    if name == "activation" and callable(value) and not isinstance(value, keras.Layer):
        return keras.activations.serialize(value)
    return keras.saving.serialize_keras_object(value)


def _is_layer(value: Any) -> bool:
    config = value.get("config") if isinstance(value, dict) else None
    return isinstance(config, dict) and "trainable" in config
