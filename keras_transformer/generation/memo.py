"""What decoding derives from a model, kept on the model so that it is freed with it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import keras

Value = TypeVar("Value")


def memoized(model: object, key: Hashable, make: Callable[[], Value]) -> Value:
    """`make()`, called again only for another model or key, or once the model has new variables."""
    try:
        attributes = vars(model)
    except TypeError:  # it has slots
        return make()
    # Quantising a model, or adding LoRA, changes its variables, and so what must be compiled.
    owners = [model, *(model.weights if isinstance(model, keras.Layer) else ())]
    store = attributes.get("_kept_for_decoding")
    if store is None or list(map(id, store.owners)) != list(map(id, owners)):
        store = attributes["_kept_for_decoding"] = _Store(owners)
    if key not in store.values:
        store.values[key] = make()
    return store.values[key]


class _Store:
    """Not a dict, so that Keras does not save it. A copy of the model gets an empty one."""

    def __init__(self, owners: list[object]) -> None:
        self.owners = owners
        self.values: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[list[object]]]:
        return _Store, ([],)
