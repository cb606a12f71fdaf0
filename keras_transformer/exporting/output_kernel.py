"""The output matrix, transposed once when a SavedModel is loaded instead of for every request."""

import uuid

import tensorflow as tf

from keras_transformer.models.protocol import OutputWeights, output_weights


class OutputKernel(tf.saved_model.experimental.TrackableResource):
    """A copy of the `(D, V)` kernel in `model.output_weights()`, or of nothing if it has none.

    A variable would be stored beside the embeddings that it repeats. Loaders fill a resource by
    calling `_initialize`, after they have restored the weights.
    """

    def __init__(self, model: object) -> None:
        super().__init__()
        self._weights = lambda: output_weights(model)
        self._compute = lambda: (output_weights(model) or [tf.zeros([0, 0])])[0]
        self._spec = tf.TensorSpec.from_tensor(self._compute())
        self._name = f"output_kernel_{uuid.uuid4().hex}"  # a process may hold several models
        self.update()

    def read(self) -> OutputWeights:
        """`model.output_weights()`, with the copy in place of the kernel."""
        kernel = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=self._spec.dtype)
        weights = self._weights()
        return weights and (tf.ensure_shape(kernel, self._spec.shape), *weights[1:])

    def update(self) -> None:
        """Call this after changing the model's weights."""
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=self._compute())

    _initialize = update

    def _create_resource(self) -> tf.Tensor:
        spec = self._spec
        return tf.raw_ops.VarHandleOp(dtype=spec.dtype, shape=spec.shape, shared_name=self._name)

    def _destroy_resource(self) -> None:
        tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)
