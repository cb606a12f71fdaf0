"""The attention of recurrent translators: a decoder state looks over the encoder's states."""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer.layers.dot_product import masked_softmax
from keras_transformer.layers.keras_support.base import MaskReader
from keras_transformer.layers.keras_support.wiring import Masked
from keras_transformer.layers.kernels.linear import Linear
from keras_transformer.layers.masks import joined_masks, refuse_additive
from keras_transformer.layers.recording import record
from keras_transformer.support import internals
from keras_transformer.support.common import (
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_sequence,
    register,
)


class RecurrentAttention(MaskReader):
    """Scores, softmax and weighted sum. A subclass supplies the keys and the score."""

    masked_inputs: ClassVar = [Masked("value", ("value_mask", "mask"))]
    use_bias = False
    query_dense: Linear | None
    key_dense: Linear | None

    def __init__(
        self,
        *,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def call(
        self,
        query: Tensor,
        value: Tensor,
        value_mask: Tensor | None = None,
        keys: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        value, real = self.mask_for("value", value, joined_masks(mask, value_mask))
        query, value = (ops.cast(x, self.compute_dtype) for x in (query, value))
        value = refuse_additive(value, value_mask=value_mask, mask=mask)
        if real is not None:  # so that not even NaN under the mask reaches anything
            value, keys = (
                x if x is None else ops.where(real[..., None], x, 0) for x in (value, keys)
            )
        keys = self.compute_keys(value) if keys is None else ops.cast(keys, value.dtype)
        one_step = len(query.shape) == 2

        scores = self._score(query[:, None] if one_step else query, keys)  # (B, T, S)
        weights = masked_softmax(scores, None if real is None else real[:, None])
        weights = ops.cast(weights, value.dtype)
        context = ops.matmul(weights, value)

        record(self, weights[:, None])
        return (context[:, 0], weights[:, 0]) if one_step else (context, weights)

    def compute_keys(self, value: Tensor) -> Tensor:
        """The part of the score that no query changes. Pass it as `keys` at every step."""
        return value if self.key_dense is None else self.key_dense(value)

    def _score(self, query: Tensor, keys: Tensor) -> Tensor:
        if self.query_dense is None:
            return ops.matmul(query, ops.swapaxes(keys, 1, 2))
        hidden = ops.tanh(self.query_dense(query)[:, :, None] + keys[:, None])  # (B, T, S, units)
        return ops.sum(hidden * self.score_vector, axis=-1)

    def _build_additive(self, query_width: int, value_width: int, units: int) -> None:
        self.query_dense = self.linear(0, "query", query_width, units)
        self.key_dense = self.linear(1, "key", value_width, units)
        initializer = keras.initializers.RandomNormal(stddev=units**-0.5)
        self.score_vector = self.add_weight((units,), initializer, name="score_vector")

    def compute_mask(self, query: Tensor, previous_mask: Any = None) -> Tensor | None:
        return None if previous_mask is False else internals.mask_of(query)  # `mask` is the values'

    def compute_output_shape(self, query_shape: Shape, value_shape: Shape) -> tuple[Shape, Shape]:
        return (*query_shape[:-1], value_shape[-1]), (*query_shape[:-1], value_shape[1])


@register
class BahdanauAttention(RecurrentAttention):
    """Additive attention (Bahdanau et al. 2014): `e_ij = v^T tanh(W s_(i-1) + U h_j)`.

    Args:
        units: The width of `v`.
        kernel_initializer, kernel_regularizer: For `W` and `U`, as in `Dense`.

    Call arguments:
        query: The decoder's state, `(B, D)`, or several, `(B, T, D)`.
        value: The encoder's states, `(B, S, any width)`.
        value_mask, mask: `(B, S)`, False at padding. Keras fills it in, unless `mask=False`.
        keys: `compute_keys(value)`, which is `U h_j`, so that a loop computes it only once.

    Returns:
        The context, `(B, [T,] width)`, and the weights, `(B, [T,] S)`.

    >>> context, weights = BahdanauAttention(16)(ops.ones((2, 8)), ops.ones((2, 5, 12)))
    >>> tuple(context.shape), tuple(weights.shape)
    ((2, 12), (2, 5))
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(units=units)
        self.units = units

    def build(self, query_shape: Shape, value_shape: Shape) -> None:
        check_sequence("value", value_shape)
        self._build_additive(query_shape[-1], value_shape[-1], self.units)


@register
class LuongAttention(RecurrentAttention):
    """Global attention (Luong et al. 2015), called as `BahdanauAttention` is.

    Args:
        score_mode: How decoder state `h_t` scores encoder state `h_s`. "dot" is `h_t . h_s`,
            "general" is `h_t^T W h_s`, and "concat" is `v^T tanh(W [h_t; h_s])`.

    >>> context, weights = LuongAttention("general")(ops.ones((2, 3, 8)), ops.ones((2, 5, 12)))
    >>> tuple(context.shape), tuple(weights.shape)
    ((2, 3, 12), (2, 3, 5))
    """

    SCORE_MODES = ("dot", "general", "concat")

    def __init__(self, score_mode: str = "dot", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("score_mode", score_mode, self.SCORE_MODES)
        self.score_mode = score_mode

    def build(self, query_shape: Shape, value_shape: Shape) -> None:
        check_sequence("value", value_shape)
        query_width, value_width = query_shape[-1], value_shape[-1]
        self.query_dense = self.key_dense = None
        if self.score_mode == "concat":  # W [h_t; h_s] is W1 h_t + W2 h_s
            self._build_additive(query_width, value_width, query_width)
        elif self.score_mode == "general":
            self.key_dense = self.linear(1, "key", value_width, query_width)
        elif query_width != value_width:
            raise ValueError(
                f'"dot" needs equal widths, but the query has {query_width} and the value '
                f'{value_width}. Use "general" or "concat".'
            )
