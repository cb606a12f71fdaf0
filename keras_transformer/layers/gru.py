"""The gated recurrent unit of the recurrent models, and the loop that runs it."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.kernels.linear import Linear
from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.layers.recording import paused
from keras_transformer.support.common import Shape, Tensor


class GRU(NotRecomputed, keras.layers.Layer):
    """One step of the GRU in Bahdanau et al. (2014), appendix A.1.1:

        z = sigmoid(x_z + U_z s)
        r = sigmoid(x_r + U_r s)
        s' = (1 - z) s + z tanh(x_s + U (r s))

    It takes the input's terms `[x_z; x_r; x_s]` ready made, `(B, 3 * units)`, so that those known
    in advance come from one large product outside the loop.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        options = {
            "use_bias": False,
            "kernel_initializer": "orthogonal",
            "dtype": self.dtype_policy,
            "trainable": self.trainable,
        }
        self.gates = Linear(2 * units, name="gates", **options)
        self.candidate = Linear(units, name="candidate", **options)

    def build(self, terms_shape: Shape) -> None:
        self.gates.build((None, self.units))
        self.candidate.build((None, self.units))

    def call(self, terms: Tensor, state: Tensor) -> Tensor:
        gate_terms, candidate_terms = ops.split(terms, [2 * self.units], axis=-1)
        update, reset = ops.split(ops.sigmoid(gate_terms + self.gates(state)), 2, axis=-1)
        candidate = ops.tanh(candidate_terms + self.candidate(reset * state))
        return state + update * (candidate - state)

    def compute_output_shape(self, terms_shape: Shape) -> Shape:
        return terms_shape[0], self.units


Step = Callable[[Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]


def scan(step: Step, inputs: Tensor, state: list[Tensor], output_width: int) -> Tensor:
    """Run `output, state = step(input, state)` along axis 1 of `inputs`, and stack the outputs.

    `keras.ops.scan` does this too, but XLA cannot differentiate its TensorFlow form.
    """
    with keras.RematScope(None):
        cell = _Cell(step, [part.shape[-1] for part in state], output_width, dtype=inputs.dtype)
        loop = keras.layers.RNN(cell, return_sequences=True, dtype=inputs.dtype)
    with paused():
        return loop(inputs, initial_state=state)


class _Cell(keras.layers.Layer):
    def __init__(self, step: Step, state_size: list[int], output_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step, self.state_size, self.output_size = step, state_size, output_size
        self.built = True

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:
        return self.step(inputs, keras.tree.flatten(states))
