"""Section 3.4 of the paper: one matrix embeds tokens and scores them."""

from typing import Any

import keras
from keras import ops

from keras_transformer._common import Shape, Tensor, check_positive, register
from keras_transformer.layers.linear import per_token


@register
class TokenEmbedding(keras.layers.Layer):
    """Turns ids `(B, T)` into vectors `(B, T, D)` scaled by `sqrt(D)`, and masks the padding.

    Args:
        vocabulary_size: The number of ids, `V`.
        hidden_dim: The width, `D`.
        pad_id: The id that later layers should ignore, or None to make no mask.

    >>> embedding = TokenEmbedding(100, 16)
    >>> vectors = embedding(ops.array([[5, 6, 0]]))
    >>> tuple(embedding.logits(vectors).shape)
    (1, 3, 100)
    """

    def __init__(
        self, vocabulary_size: int, hidden_dim: int, *, pad_id: int | None = 0, **kwargs: Any
    ) -> None:
        # Without autocast, ids that arrive as floats are not rounded to half precision.
        super().__init__(**{"autocast": False, **kwargs})
        check_positive(vocabulary_size=vocabulary_size, hidden_dim=hidden_dim)
        self.vocabulary_size, self.hidden_dim, self.pad_id = vocabulary_size, hidden_dim, pad_id

    def build(self, input_shape: Shape | None = None) -> None:
        self.embeddings = self.add_weight(
            (self.vocabulary_size, self.hidden_dim),
            keras.initializers.RandomNormal(stddev=self.hidden_dim**-0.5),  # 1 once scaled
            name="embeddings",
        )

    def call(self, ids: Tensor) -> Tensor:
        vectors = ops.take(self.embeddings, ops.cast(ids, "int32"), axis=0)
        return ops.cast(vectors * self.hidden_dim**0.5, self.compute_dtype)

    def compute_mask(self, ids: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        return None if self.pad_id is None else ops.not_equal(ids, self.pad_id)

    def logits(self, vectors: Tensor) -> Tensor:
        """Score every id with the same matrix: `(..., D)` to `(..., V)`."""
        if not self.built:
            self.build()
        if vectors.shape[-1] != self.hidden_dim:
            raise ValueError(
                f"`vectors` has width {vectors.shape[-1]}, but the embeddings have "
                f"{self.hidden_dim}."
            )
        kernel = ops.transpose(ops.cast(self.embeddings, self.compute_dtype))
        return per_token(lambda x: ops.matmul(x, kernel), ops.cast(vectors, self.compute_dtype))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "vocabulary_size": self.vocabulary_size,
            "hidden_dim": self.hidden_dim,
            "pad_id": self.pad_id,
        }
