"""Turns the config of a layer or model that an earlier release stored into today's.

A stored model answers as it did, since it was trained that way. So where a config lacks one of
these keys, it gets the value that stands for the old behaviour.
"""

from typing import Any, TypeVar

Model = TypeVar("Model")

_POSITIONS = {"count_padding": True}  # positions were counted from a row's first place
_WIRING = {"check_mask": False}  # a mask that Keras dropped stayed lost

_AS_IT_WAS: dict[str, dict[str, Any]] = {
    "PositionalEncoding": _POSITIONS | _WIRING,
    "MultiHeadAttention": _POSITIONS | _WIRING,
    "EncoderBlock": _WIRING,
    "DecoderBlock": _WIRING,
    "BahdanauAttention": _WIRING,
    "LuongAttention": _WIRING,
    "Transformer": _POSITIONS,
    "RecurrentSeq2Seq": _POSITIONS,
}


def keys_for(cls: type) -> dict[str, Any]:
    """What a stored config of `cls`, which may be a user's subclass, must say to be today's."""
    ours = (base for base in cls.__mro__ if base.__module__.startswith("keras_transformer."))
    return _AS_IT_WAS.get(next(ours).__name__, {})


def upgrade(cls: type, config: dict[str, Any]) -> dict[str, Any]:
    # Every stored config has a name and a dtype. One without is a caller's own, or a subclass's.
    was_stored = {"name", "dtype"} <= config.keys()
    return keys_for(cls) | config if was_stored else config


def construct(cls: type[Model], config: dict[str, Any]) -> Model:
    """`cls(**config)`, also for a model that pads with its end id, which is now refused."""
    end_id = config.get("end_id", 3)
    if end_id is None or end_id != config.get("pad_id", 0):
        return cls(**config)
    model: Any = cls(**config | {"end_id": int(not end_id)})
    model.end_id = end_id
    return model
