"""The output matrix, transposed once when a SavedModel is loaded instead of for every request."""

import uuid

import tensorflow as tf

from keras_transformer.models.base import TranslationModel


class OutputKernel(tf.saved_model.experimental.TrackableResource):
    """A copy of the `(D, V)` kernel in `model.output_weights()`.

    A variable would be stored beside the embeddings that it repeats. Loaders fill a resource by
    calling `_initialize`, after they have restored the weights.
    """

    def __init__(self, model: TranslationModel) -> None:
        super().__init__()
        self._compute = lambda: model.output_weights()[0]
        self._spec = tf.TensorSpec(model.output_rows()[0].shape[::-1], model.compute_dtype)
        self._name = f"output_kernel_{uuid.uuid4().hex}"  # a process may hold several models
        self.update()

    def read(self) -> tf.Tensor:
        kernel = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=self._spec.dtype)
        return tf.ensure_shape(kernel, self._spec.shape)

    def update(self) -> None:
        """Call this after changing the model's weights."""
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=self._compute())

    _initialize = update

    def _create_resource(self) -> tf.Tensor:
        spec = self._spec
        return tf.raw_ops.VarHandleOp(dtype=spec.dtype, shape=spec.shape, shared_name=self._name)

    def _destroy_resource(self) -> None:
        tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)
