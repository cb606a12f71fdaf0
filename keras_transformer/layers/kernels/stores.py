"""Where a loop keeps its chunks, so that changing one does not copy the rest.

Eager ops use a list, and a compiler changes one stacked tensor in place. Without a compiler,
TensorFlow's scatter copies that tensor on a CPU, so such a graph uses TensorFlow's own list.
The converters cannot always follow a loop over such lists, so they get the stacked tensor.
"""

from typing import Any

from keras import ops

from keras_transformer.support import backends, internals
from keras_transformer.support.common import Tensor

Store = Any


def zeros(zero_chunk: Tensor, count: Tensor) -> Store:
    """A store of `count` chunks."""
    if backends.name() != "jax" and backends.has_value(zero_chunk):  # JAX traces every loop
        return [zero_chunk] * count
    if _uses_lists():
        return backends.TensorFlowList.zeros(zero_chunk, count)
    return ops.zeros((count, *ops.shape(zero_chunk)), zero_chunk.dtype)


def put(store: Store, number: Tensor, chunk: Tensor) -> Store:
    if isinstance(store, list):
        return [*store[: int(number)], chunk, *store[int(number) + 1 :]]
    if _uses_lists():
        return backends.TensorFlowList.put(store, number, chunk)
    return ops.scatter_update(store, ops.reshape(number, (1, 1)), chunk[None])


def add(store: Store, number: Tensor, chunk: Tensor) -> Store:
    if isinstance(store, list):
        held = store[int(number)]
    elif _uses_lists():
        held = backends.TensorFlowList.get(store, number, like=chunk)
    else:
        held = ops.take(store, number, axis=0)
    return put(store, number, held + chunk)


def stacked(store: Store, like: Tensor) -> Tensor:
    """The chunks, which have the shape and type of `like`, along a new first axis."""
    if isinstance(store, list):
        return ops.stack(store)
    return backends.TensorFlowList.stacked(store, like) if _uses_lists() else store


def _uses_lists() -> bool:
    return backends.is_plain_tensorflow() and not internals.converter()
