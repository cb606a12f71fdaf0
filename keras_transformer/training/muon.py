"""Keras's Muon, with the same state and updates, in fewer and larger operations."""

from collections import defaultdict
from collections.abc import Sequence

import keras
import tensorflow as tf


class Muon(keras.optimizers.Muon):
    """Orthogonalises all the matrices of one shape together, in `matrix_dtype`.

    On a CPU, starting a product of two small matrices takes as long as computing it.
    """

    matrix_dtype = "float32"

    def _backend_update_step(
        self, grads: Sequence[tf.Tensor], variables: Sequence[keras.Variable], rate: tf.Tensor
    ) -> None:
        if tf.distribute.has_strategy():  # it updates mirrored variables one by one
            super()._backend_update_step(grads, variables, rate)
            return
        by_shape = defaultdict(list)
        for gradient, variable in zip(grads, variables, strict=True):
            if self._should_use_adamw(variable):
                self.update_step(gradient, variable, rate)
                continue
            momentum = self.momentums[self._get_variable_index(variable)]
            self.assign(momentum, gradient + self.momentum * momentum)
            ahead = gradient + self.momentum * momentum if self.nesterov else momentum.value
            by_shape[tuple(variable.shape)].append((variable, ahead))
        for group in by_shape.values():
            matrices, directions = zip(*group, strict=True)
            steps = self.zeropower_via_newtonschulz5(tf.stack(directions), self.ns_steps)
            for matrix, step in zip(matrices, tf.unstack(steps), strict=True):
                self.assign_sub(matrix, self.lr_adjust(rate * step))

    def zeropower_via_newtonschulz5(self, x: tf.Tensor, steps: int) -> tf.Tensor:
        """Repeats `X = (a + b G + c G^2) X`, where `G = X X^T`, for matrices `(..., m, n)`.

        In terms of `Y = c^(1/4) X` and its own `G`, the factor is `(G + inner)^2 + outer`. That
        leaves only additions between the products, and a compiler fuses those into them.
        """
        a, b, c = self.muon_a, self.muon_b, self.muon_c
        identity = tf.eye(min(x.shape[-2:]), dtype=self.matrix_dtype)
        inner, outer = b / (2 * c**0.5) * identity, (a - b**2 / (4 * c)) * identity
        tall = x.shape[-2] > x.shape[-1]
        norm = tf.sqrt(tf.reduce_sum(tf.square(x), axis=(-2, -1), keepdims=True))
        y = tf.cast(x * (c**0.25 / (norm + 1e-7)), self.matrix_dtype)
        y = tf.linalg.matrix_transpose(y) if tall else y
        for _ in range(steps):
            shifted = tf.matmul(y, y, transpose_b=True) + inner
            y = (shifted @ shifted + outer) @ y
        y = tf.linalg.matrix_transpose(y) if tall else y
        return tf.cast(y, x.dtype) / c**0.25
