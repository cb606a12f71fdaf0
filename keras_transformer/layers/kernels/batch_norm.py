"""Batch norm whose statistics leave out padding and, in a decoder, later tokens."""

import keras
from keras import ops

from keras_transformer.layers.context import Context
from keras_transformer.layers.kernels.recompute import NotRecomputed
from keras_transformer.layers.masks import as_mask, count_positions
from keras_transformer.support.backends import wide_dtype
from keras_transformer.support.common import Tensor


class BatchNorm(NotRecomputed, keras.layers.BatchNormalization):
    """Given `positions`, `(B or 1, T)`, a token is normalised by the tokens that stand no later.

    Inference uses the moving averages, and is causal anyway.
    """

    def on_rows(self, x: Tensor, context: Context) -> Tensor:
        rows, real = context.layout.spread(x), context.pattern.queries.mask
        real = ops.ones(ops.shape(rows)[:2], "bool") if real is None else real
        is_causal = context.pattern.causal and context.step is None
        positions = (
            count_positions(context.pattern.queries, ops.shape(rows)[1]) if is_causal else None
        )
        y = self(rows, mask=real, positions=positions, training=context.training)
        return context.layout.gather(y)

    def call(
        self,
        inputs: Tensor,
        training: bool | None = None,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        mask = as_mask(mask)
        outputs = super().call(inputs, training=training, mask=mask)  # this moves the averages
        if positions is None or not (training and self.trainable):
            return outputs
        x = ops.cast(inputs, wide_dtype(inputs))
        rows, length, _ = ops.shape(x)
        positions = ops.broadcast_to(positions, (rows, length))
        real = ops.ones_like(x[..., :1]) if mask is None else ops.cast(mask, x.dtype)[..., None]

        def by_position(terms: Tensor) -> Tensor:
            terms = ops.reshape(terms * real, (-1, terms.shape[-1]))
            return ops.segment_sum(terms, ops.ravel(positions), length)

        def mean_so_far(terms: Tensor) -> Tensor:
            sums, counts = (ops.cumsum(by_position(y), axis=0) for y in (terms, real))
            return ops.take(sums / ops.maximum(counts, 1.0), positions, axis=0)

        # Measuring from the first tokens' mean keeps the variance exact where it is small.
        x = x - by_position(x)[0] / ops.maximum(by_position(real)[0], 1.0)
        mean = mean_so_far(x)
        variance = ops.maximum(mean_so_far(ops.square(x)) - ops.square(mean), 0.0)
        x = (x - mean) * ops.rsqrt(variance + self.epsilon) * real
        return ops.cast(x * self.gamma + self.beta, self.compute_dtype)
