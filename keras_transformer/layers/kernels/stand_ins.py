"""While an export is traced, faster copies of some blocks and stacks compute in their place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras

_COPIES: ContextVar[Mapping[keras.Layer, Any] | None] = ContextVar("stand_ins", default=None)


@contextmanager
def standing_in(copies: Mapping[keras.Layer, Any]) -> Iterator[None]:
    token = _COPIES.set(copies)
    try:
        yield
    finally:
        _COPIES.reset(token)


def stand_in(layer: keras.Layer) -> Any:
    return (_COPIES.get() or {}).get(layer, layer)
