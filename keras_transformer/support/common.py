"""Type aliases, argument checks and registration, shared by the whole package."""

import enum
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias, TypeVar

import keras

Tensor: TypeAlias = Any  # a tensor of whichever backend Keras runs on
Shape: TypeAlias = tuple[Any, ...]  # sizes, with None for those not yet known

# A logit below the first is no class at all, and gets no share of label smoothing. The second is
# the bias that rules an id out so, and it fits in float16.
NEVER_BELOW, RULED_OUT = -1e4, -3e4

Class = TypeVar("Class", bound=type)


class Masking(enum.IntEnum):
    """How a layer treats padding. Only one that an earlier release stored is not strict."""

    AS_KERAS = 0  # as LENIENT, and it hands on only the mask that Keras would
    LENIENT = 1  # it computes its outputs at padding too, and never refuses a lost mask
    STRICT = 2


def register(cls: Class) -> Class:
    """Let `keras.saving.load_model` find the class without `custom_objects`."""
    keras.saving.register_keras_serializable("keras_transformer")(cls)
    return cls


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}, but is {value!r}.")


def check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value > 0:
            raise ValueError(f"`{name}` must be greater than 0, but is {value}.")


def check_fraction(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < 1:
            raise ValueError(f"`{name}` must be at least 0 and less than 1, but is {value}.")


def check_sequence(name: str, shape: Shape, width: int | None = None) -> None:
    """Require the shape (batch, length, width), with this width if one is given."""
    if len(shape) != 3 or shape[-1] is None:
        raise ValueError(
            f"`{name}` must have 3 axes (batch, length, width) and a known width, "
            f"but has {len(shape)}: shape {tuple(shape)}."
        )
    if width is not None and shape[-1] != width:
        raise ValueError(f"`{name}` has width {shape[-1]}, but the layer was built for {width}.")


def each_id(ids: Any) -> tuple[int, ...]:
    """Of None, one id, or several."""
    return () if ids is None else tuple(ids) if isinstance(ids, Iterable) else (ids,)
