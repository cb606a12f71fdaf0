"""Equation 2 of the paper: max(0, x W1 + b1) W2 + b2."""

from functools import partial
from typing import Any

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_positive, register
from keras_transformer.layers.linear import Linear, per_token, sibling_initializer

# Shazeer (2020). GEGLU takes the tanh form of GELU, as T5 does.
GATED_ACTIVATIONS = {
    "reglu": ops.relu,
    "geglu": partial(ops.gelu, approximate=True),
    "swiglu": ops.silu,
}


@register
class FeedForward(keras.layers.Layer):
    """Two dense layers, applied to each token: `(..., D)` to `(..., D)`.

    Args:
        intermediate_dim: The width between the two.
        activation: A Keras activation, or "reglu", "geglu" or "swiglu", which multiply the
            activation by a third projection of the input.
        use_bias: Whether the projections have biases.
        kernel_initializer: How their kernels start.

    >>> tuple(FeedForward(32)(ops.ones((2, 5, 8))).shape)
    (2, 5, 8)
    """

    def __init__(
        self,
        intermediate_dim: int,
        *,
        activation: Any = "relu",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(intermediate_dim=intermediate_dim)
        self.intermediate_dim = intermediate_dim
        self.activation = serialize_activation(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        def linear(index: int, name: str, inputs: int, units: int, activation: Any) -> Linear:
            layer = Linear(
                units,
                activation=activation,
                use_bias=self.use_bias,
                kernel_initializer=sibling_initializer(self.kernel_initializer, index),
                dtype=self.dtype_policy,
                name=name,
            )
            layer.build((None, inputs))
            return layer

        width, inner = input_shape[-1], self.intermediate_dim
        gated = _is_gated(self.activation)
        activation = GATED_ACTIVATIONS[self.activation] if gated else self.activation
        self.expand = linear(0, "expand", width, inner, activation)
        self.gated = linear(1, "gated", width, inner, None) if gated else None
        self.contract = linear(2, "contract", inner, width, None)
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})

    def call(self, inputs: Tensor) -> Tensor:
        def transform(x: Tensor) -> Tensor:
            hidden = self.expand(x)
            return self.contract(hidden if self.gated is None else hidden * self.gated(x))

        return per_token(transform, inputs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "intermediate_dim": self.intermediate_dim,
            "activation": self.activation,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


def serialize_activation(activation: Any) -> Any:
    """The activation as a config holds it. Raises `ValueError` for an unknown name."""
    if _is_gated(activation):
        return activation
    function = keras.activations.get(activation)
    if function is keras.activations.glu:  # it halves the width
        raise ValueError(f"The gated activations are {', '.join(GATED_ACTIVATIONS)}, not glu.")
    return keras.activations.serialize(function)


def _is_gated(activation: Any) -> bool:
    return isinstance(activation, str) and activation in GATED_ACTIVATIONS
