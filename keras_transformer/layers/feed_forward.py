"""Equation 2 of the paper: max(0, x W1 + b1) W2 + b2."""

from functools import partial
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.keras_support.base import CompositeLayer
from keras_transformer.layers.kernels.linear import as_matrix
from keras_transformer.support.common import Shape, Tensor, check_positive, register


def _gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (ops.erf(x * 0.5**0.5) + 1.0)  # Keras's uses `erfc`, which ONNX lacks


_GELU_TANH = partial(ops.gelu, approximate=True)
# Shazeer (2020). GEGLU takes the tanh form of GELU, as T5 does.
GATED_ACTIVATIONS = {"reglu": ops.relu, "geglu": _GELU_TANH, "swiglu": ops.silu}
_OWN_ACTIVATIONS = {"gelu": _gelu, "gelu_tanh": _GELU_TANH, **GATED_ACTIVATIONS}


@register
class FeedForward(CompositeLayer):
    """Two dense layers, applied to each token: `(..., D)` to `(..., D)`.

    Args:
        intermediate_dim: The width between the two.
        activation: Any that `Dense` takes; "gelu_tanh", which is GPT-2's form of GELU; or "reglu",
            "geglu" or "swiglu", which multiply the activation by a third projection of the input.
        use_bias: Whether the projections have biases.
        kernel_initializer, kernel_regularizer: For their kernels, as in `Dense`.

    >>> tuple(FeedForward(32)(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """

    per_token = True

    def __init__(
        self,
        intermediate_dim: int,
        *,
        activation: Any = "relu",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(intermediate_dim=intermediate_dim)
        self.intermediate_dim, self.use_bias = intermediate_dim, use_bias
        self.activation = plain_activation(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def build(self, input_shape: Shape) -> None:
        width, inner, own = input_shape[-1], self.intermediate_dim, _is_own(self.activation)
        activation = _OWN_ACTIVATIONS[self.activation] if own else self.activation
        gated = own and self.activation in GATED_ACTIVATIONS
        with keras.RematScope(None):  # an activation may be a layer, which is made here
            self.expand = self.linear(0, "expand", width, inner, activation=activation)
        self.gated = self.linear(1, "gated", width, inner) if gated else None
        self.contract = self.linear(2, "contract", inner, width)
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})
        if isinstance(self.expand.activation, keras.Layer) and not self.expand.activation.built:
            self.expand.activation.build((None, inner))

    def call(self, inputs: Tensor) -> Tensor:
        return as_matrix(self._transform, inputs)

    def _transform(self, x: Tensor) -> Tensor:
        if self.gated is None:
            return self.contract(self.expand(x))  # equation 2; `expand` ends in the activation
        return self.contract(self.expand(x) * self.gated(x))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def plain_activation(activation: Any) -> Any:
    """Its name if it is Keras's own, a config if it is a layer, and otherwise the function.

    From a config, each block makes a layer of its own. An unknown name raises `ValueError`.
    """
    if _is_own(activation):
        return activation
    function = keras.activations.get(activation)
    if function is keras.activations.glu:  # it halves the width
        raise ValueError(f"The gated activations are {', '.join(GATED_ACTIVATIONS)}, not glu.")
    if isinstance(function, keras.Layer) or function in vars(keras.activations).values():
        return keras.activations.serialize(function)
    return function


def _is_own(activation: Any) -> bool:
    return isinstance(activation, str) and activation in _OWN_ACTIVATIONS
