"""Section 3.4 of the paper: from the decoder's output to a logit for each id."""

from typing import NamedTuple

from keras import ops

from keras_transformer.layers.kernels.linear import as_matrix
from keras_transformer.layers.kernels.real_tokens import of_real_tokens
from keras_transformer.losses.factors import Factors, with_factors
from keras_transformer.support.common import Tensor

OutputWeights = tuple[Tensor, ...]  # a (D, V) kernel and perhaps a (V,) bias


class OutputLayer(NamedTuple):
    """An embedding's table or a `Dense` layer's kernel, with a row for each id."""

    table: Tensor  # (V, D)
    bias: Tensor | None  # (V,)
    dtype: str  # to compute in

    def logits(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`(..., D)` to `(..., V)`, with zeros at padding."""
        mask = mask if mask is not None and len(mask.shape) == len(x.shape) - 1 else None
        x = ops.cast(x, self.dtype)
        scores = of_real_tokens(lambda x: logits(x, self.weights()), x, mask, self.bias is None)
        return with_factors(scores, Factors(x, mask, self.table, self.bias))

    def weights(self, ids: Tensor | None = None) -> OutputWeights:
        """For `logits`: those of `ids`, or of every id. Decoding prepares them only once."""
        weights = [ops.convert_to_tensor(x) for x in (self.table, self.bias) if x is not None]
        if ids is not None:
            weights = [ops.take(weight, ids, axis=0) for weight in weights]
        # A product with a few rows is several times faster with the kernel this way round.
        return tuple(ops.transpose(ops.cast(weight, self.dtype)) for weight in weights)


def logits(x: Tensor, weights: OutputWeights) -> Tensor:
    """`(..., D)` to `(..., V)`."""
    kernel, *bias = weights
    scores = as_matrix(lambda rows: ops.matmul(rows, kernel), ops.cast(x, kernel.dtype))
    return ops.add(scores, *bias) if bias else scores
