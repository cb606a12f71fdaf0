"""The norms, and section 3.1's Add & Norm."""

from typing import Any

import keras
from keras import ops

from keras_transformer.layers.context import Context
from keras_transformer.layers.keras_support.base import CompositeLayer
from keras_transformer.layers.kernels.batch_norm import BatchNorm
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.kernels.norm_gradient import Normalized, with_norm_gradient
from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.support.backends import wide_dtype
from keras_transformer.support.common import Shape, Tensor, check_choice

NORMALIZATIONS = ("layer", "batch", "group", "rms")


class Residual(CompositeLayer):
    """Add & Norm. It alone knows where the norm stands."""

    def __init__(
        self, norm: keras.layers.Layer, *, dropout: float, normalize_first: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.norm, self.normalize_first = norm, normalize_first
        self.dropout = Dropout(dropout, **self.part("dropout"))

    def build(self, input_shape: Shape) -> None:
        self.norm.build(input_shape)

    def before(self, x: Tensor, context: Context) -> Tensor:
        """What the sublayer is given."""
        return context.apply(self.norm, x) if self.normalize_first else x

    def after(self, x: Tensor, y: Tensor, context: Context) -> Tensor:
        """The paper's `LayerNorm(x + Sublayer(x))`, where `y` is the sublayer's output."""
        x = x + context.apply(self.dropout, y)
        return x if self.normalize_first else context.apply(self.norm, x)


class TokenNorm(NotRecomputed, keras.layers.Layer):
    """Normalises each token by itself: whole, in `groups` of channels, or uncentred (RMSNorm)."""

    per_token = True

    def __init__(self, *, epsilon: float, groups: int = 1, center: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        self.epsilon, self.groups, self.center = epsilon, groups, center
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        if width % self.groups:
            raise ValueError(
                f"Group norm makes a group for each head, but {self.groups} heads do not divide "
                f"the width, {width}."
            )
        self.gamma = self.add_weight((width,), "ones", name="gamma", autocast=False)
        if self.center:
            self.beta = self.add_weight((width,), "zeros", name="beta", autocast=False)

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, wide_dtype(inputs))
        weights = (self.gamma, self.beta) if self.center else (self.gamma,)
        if self.groups == 1 and len(x.shape) == 2:
            return ops.cast(with_norm_gradient(self._normalize, x, *weights), self.compute_dtype)
        return ops.cast(self._normalize(x, *weights).outputs, self.compute_dtype)

    def _normalize(self, inputs: Tensor, gamma: Tensor, beta: Tensor | None = None) -> Normalized:
        x = inputs
        if self.groups > 1:
            x = ops.reshape(x, (-1, x.shape[-1] // self.groups))
        if self.center:
            x = x - ops.mean(x, axis=-1, keepdims=True)
        scale = ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + self.epsilon)
        x = x * scale
        if self.groups > 1:
            x = ops.reshape(x, ops.shape(inputs))
        y = ops.multiply(x, gamma)
        return Normalized(y if beta is None else ops.add(y, beta), x, scale)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def make_norm(kind: str, epsilon: float, groups: int, **kwargs: Any) -> keras.layers.Layer:
    check_choice("normalization", kind, NORMALIZATIONS)
    if kind == "batch":
        return BatchNorm(epsilon=epsilon, momentum=0.9, **kwargs)
    return TokenNorm(epsilon=epsilon, groups=groups, center=kind != "rms", **kwargs)
