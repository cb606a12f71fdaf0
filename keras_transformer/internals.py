"""The private names of Keras and TensorFlow that the package relies on. They stand nowhere else.

Each has its reason here, and a test in tests/test_internals.py that fails by name if it changes.
"""

from collections.abc import Sequence

import keras

from keras_transformer._common import Tensor


class OptimizerHooks(keras.optimizers.Optimizer):
    """Public names for four of the hooks in Keras's optimisers."""

    def index_of(self, variable: keras.Variable) -> int:
        """Its place in `build`'s list. Under a strategy, `update_step` gets one device's copy."""
        return int(self._get_variable_index(variable))

    def update_steps(
        self, gradients: Sequence[Tensor], variables: Sequence[keras.Variable], rate: Tensor
    ) -> None:
        """`update_step` for each. No public hook sees all the gradients once they are clipped."""
        super()._backend_update_step(gradients, variables, rate)

    def clipped(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """What `clipnorm` and its kin leave. Keras clips before it sums over the replicas."""
        return list(super()._clip_gradients(gradients))

    def decays(self, variable: keras.Variable) -> bool:
        """A rule for weight decay. A `.keras` file forgets `exclude_from_weight_decay`."""
        return True

    def _backend_update_step(
        self, gradients: Sequence[Tensor], variables: Sequence[keras.Variable], rate: Tensor
    ) -> None:
        self.update_steps(gradients, variables, rate)

    def _clip_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.clipped(gradients)

    def _is_excluded_from_weight_decay(self, variable: keras.Variable) -> bool:
        return not self.decays(variable) or super()._is_excluded_from_weight_decay(variable)
