"""What a user's subclass has overridden, and which arguments its methods take."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any


def is_ours(thing: Any) -> bool:
    """Whether a class or a function is this library's."""
    return str(getattr(thing, "__module__", "")).startswith("keras_transformer.")


def overrides(layer: object, *methods: str) -> bool:
    """Whether any of these methods that the layer has is not ours."""
    return not all(is_ours(getattr(layer, name)) for name in methods if hasattr(layer, name))


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those with a name, less `self`."""
    found = inspect.signature(function).parameters.items()
    return {
        n: p for n, p in found if n != "self" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments that `function` can take."""
    if any(p.kind == p.VAR_KEYWORD for p in inspect.signature(function).parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters(function)}


def bind(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Every argument by name, with the defaults."""
    named = parameters(function)
    defaults = {name: p.default for name, p in named.items() if p.default is not p.empty}
    return defaults | dict(zip(named, args, strict=False)) | kwargs


def accepted_masks(call: Callable[..., Any], masks: dict[str, Any]) -> dict[str, Any]:
    """As `accepted`. Keras refuses False beside tensors in `**kwargs`, so that needs a name."""
    named = parameters(call)
    return {k: mask for k, mask in accepted(call, masks).items() if mask is not False or k in named}
