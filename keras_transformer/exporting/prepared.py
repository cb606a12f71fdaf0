"""Weights that are derived once when a SavedModel is loaded, instead of for every request."""

import math
import uuid
from collections.abc import Callable

import tensorflow as tf

from keras_transformer.models.protocol import Nest

_ALIGNMENT = 32  # values; TensorFlow splits a buffer without copying where each part is aligned


class Prepared(tf.saved_model.experimental.TrackableResource):
    """The result of `compute`, a nest of tensors of one type, kept in a single buffer.

    Variables would be stored beside the weights that they repeat. Loaders fill a resource by
    calling `_initialize`, after they have restored the weights.
    """

    def __init__(self, compute: Callable[[], Nest]) -> None:
        super().__init__()
        self._compute, self._name = compute, f"prepared_{uuid.uuid4().hex}"  # unique in a process
        values = compute()
        # In a closure, or `tf.saved_model` would take the nest for something to store.
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, values)
        self._specs = lambda: specs
        self._dtype = next((x.dtype for x in tf.nest.flatten(specs)), tf.float32)
        self._store(values)

    def read(self) -> Nest:
        specs = tf.nest.flatten(self._specs())
        buffer = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=self._dtype)
        sizes = [math.prod(spec.shape) for spec in specs]
        parts = tf.split(buffer, [size + -size % _ALIGNMENT for size in sizes] + [_ALIGNMENT])
        values = [
            tf.reshape(part[:size] if size % _ALIGNMENT else part, spec.shape)
            for part, size, spec in zip(parts, sizes, specs, strict=False)
        ]
        return tf.nest.pack_sequence_as(self._specs(), values)

    def update(self) -> None:
        """Call this after changing the model's weights."""
        self._store(self._compute())

    _initialize = update

    def _store(self, values: Nest) -> None:
        parts = [tf.zeros([_ALIGNMENT], self._dtype)]  # so that the buffer is never empty
        for x in reversed(tf.nest.flatten(values)):
            spare = -math.prod(x.shape) % _ALIGNMENT
            parts = [tf.reshape(x, [-1]), *[parts[-1][:spare]] * bool(spare), *parts]
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=tf.concat(parts, 0))

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=self._dtype, shape=[None], shared_name=self._name)

    def _destroy_resource(self) -> None:
        tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)


class InVariables(tf.Module):
    """The same, for a converter, which makes a constant of each variable."""

    def __init__(self, compute: Callable[[], Nest]) -> None:
        super().__init__()
        values = tf.nest.map_structure(tf.Variable, compute())
        self._stored, self._values = tf.nest.flatten(values), lambda: values

    def read(self) -> Nest:
        return tf.nest.map_structure(tf.convert_to_tensor, self._values())
