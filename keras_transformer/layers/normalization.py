"""The norms, and Add & Norm."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_choice
from keras_transformer.layers.dropout import Dropout

NORMALIZATIONS = ("layer", "batch", "group", "rms")


class TokenNorm(keras.layers.Layer):
    """Normalises each token by itself: whole, in `groups` of channels, or (RMS) uncentred."""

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

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x = ops.cast(inputs, self.variable_dtype)
        if self.groups > 1:
            x = ops.reshape(x, (-1, x.shape[-1] // self.groups))
        if self.center:
            x = x - ops.mean(x, axis=-1, keepdims=True)
        x = x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + self.epsilon)
        if self.groups > 1:
            x = ops.reshape(x, ops.shape(inputs))
        x = x * self.gamma
        return ops.cast(ops.add(x, self.beta) if self.center else x, self.compute_dtype)


def make_norm(kind: str, *, epsilon: float, groups: int, **kwargs: Any) -> keras.layers.Layer:
    """A layer called as `norm(x, mask=real_tokens)`. Only batch norm needs the mask."""
    check_choice("normalization", kind, NORMALIZATIONS)
    if kind == "batch":
        return keras.layers.BatchNormalization(epsilon=epsilon, momentum=0.9, **kwargs)
    groups = groups if kind == "group" else 1
    return TokenNorm(epsilon=epsilon, groups=groups, center=kind != "rms", **kwargs)


class Residual(keras.layers.Layer):
    """Add & Norm around a sublayer `f`, used as `residual(x, f(residual.prepare(x)))`.

    That is the paper's `norm(x + dropout(f(x)))` or, with `normalize_first`,
    `x + dropout(f(norm(x)))`.
    """

    def __init__(
        self, norm: keras.layers.Layer, *, dropout: float, normalize_first: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.norm = norm
        self.dropout = Dropout(dropout, dtype=self.dtype_policy)
        self.normalize_first = normalize_first
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.norm.build(input_shape)

    def prepare(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """What the sublayer reads."""
        return self._normalize(x, mask) if self.normalize_first else x

    def call(self, x: Tensor, update: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x + self.dropout(update)
        return x if self.normalize_first else self._normalize(x, mask)

    def _normalize(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return apply_norm(self.norm, x, mask)


def apply_norm(norm: keras.layers.Layer, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Normalise `(B, T, D)`, or one decoding step's `(B, D)`."""
    if len(x.shape) == 2 and not isinstance(norm, TokenNorm):  # Keras's layer is fixed to 3 axes
        return norm(x[:, None])[:, 0]
    return norm(x, mask=mask)
