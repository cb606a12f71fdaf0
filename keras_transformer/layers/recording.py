"""Collects attention weights from wherever they are computed, so that no layer hands them up."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import keras

from keras_transformer.support.common import Tensor


class Record(NamedTuple):
    layer: keras.Layer
    weights: Tensor  # (B, H, T, S)


_LISTS: ContextVar[tuple[list[Record], ...]] = ContextVar("recordings", default=())


@contextmanager
def recording(wanted: bool = True) -> Iterator[list[Record]]:
    """A list that gains a record for each attention that runs inside this block, if `wanted`."""
    records: list[Record] = []
    with _into((*_LISTS.get(), records) if wanted else _LISTS.get()):
        yield records


@contextmanager
def paused() -> Iterator[None]:
    """For the body of a loop in a graph, whose tensors cannot leave it."""
    with _into(()):
        yield


def is_recording() -> bool:
    return bool(_LISTS.get())


def record(layer: keras.Layer, weights: Tensor) -> None:
    for records in _LISTS.get():
        records.append(Record(layer, weights))


@contextmanager
def _into(lists: tuple[list[Record], ...]) -> Iterator[None]:
    token = _LISTS.set(lists)
    try:
        yield
    finally:
        _LISTS.reset(token)
