"""The gradient of a layer norm or of RMSNorm, in half the passes that TensorFlow would make."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_transformer.support import backends
from keras_transformer.support.common import Tensor


class Normalized(NamedTuple):
    outputs: Tensor  # (N, D)
    unit: Tensor  # the same, before gamma and beta
    scale: Tensor  # (N, 1): one over each row's deviation


def with_norm_gradient(normalize: Callable[..., Normalized], x: Tensor, *weights: Tensor) -> Tensor:
    """The outputs of `normalize(x, gamma)` or, for a norm that centres, with `beta` as well."""

    def function(x: Tensor, gamma: Tensor, *beta: Tensor) -> tuple[Tensor, Any]:
        outputs, unit, scale = normalize(x, gamma, *beta)

        def gradient(upstream: Tensor) -> list[Tensor]:
            along, mean = upstream * unit, ops.expand_dims(gamma / x.shape[-1], 1)
            d_unit = upstream * gamma - unit * ops.matmul(along, mean)
            if not beta:
                return [d_unit * scale, ops.sum(along, axis=0)]
            d_unit -= ops.matmul(upstream, mean)
            return [d_unit * scale, ops.sum(along, axis=0), ops.sum(upstream, axis=0)]

        return outputs, gradient

    return backends.with_gradient(function, x, *map(ops.convert_to_tensor, weights))
