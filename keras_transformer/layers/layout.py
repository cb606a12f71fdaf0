"""How a batch's tokens become the rows of a matrix `(N, D)`, and how they go back.

Projections, norms and the feed-forward network treat each token alone, so they work on that matrix.
Only attention needs to know which tokens stand together.
"""

from keras import ops

from keras_transformer.support.common import Tensor


class Layout:
    """Every place of `(B, T)` has a row, as a compiler needs. `kernels.real_tokens` has fewer.

    Args:
        rows, length: `B` and `T`.
        mask: `(B, T)`. Where it is False, vectors are zeroed on their way in and on their way out.
    """

    def __init__(self, rows: Tensor, length: Tensor, mask: Tensor | None = None) -> None:
        self.rows, self.length, self.mask = rows, length, mask

    def gather(self, x: Tensor) -> Tensor:
        """`(B, T, D)` to `(N, D)`."""
        return ops.reshape(self._zeroed(x), (-1, x.shape[-1]))

    def spread(self, x: Tensor) -> Tensor:
        """`(N, D)` to `(B, T, D)`."""
        return self._zeroed(self._reshape(x, self.length, x.shape[-1]))

    def split_heads(self, x: Tensor, head_dim: int) -> Tensor:
        """`(N, H * d)` to `(B, H, T, d)`."""
        heads = x.shape[-1] // head_dim
        if heads == 1 or self._has_one_token():  # nothing has to move
            return self._reshape(x, heads, self.length, head_dim)
        return ops.transpose(self._reshape(x, self.length, heads, head_dim), (0, 2, 1, 3))

    def join_heads(self, x: Tensor) -> Tensor:
        """`(B, H, T, d)` to `(N, H * d)`."""
        _, heads, _, head_dim = x.shape
        by_token = x if heads == 1 or self._has_one_token() else ops.transpose(x, (0, 2, 1, 3))
        return ops.reshape(by_token, (-1, heads * head_dim))

    def for_each_row(self, values: Tensor) -> Tensor:
        """From a value for each place, `(B or 1, T)`, to `(N,)`; or to `(1,)`, if there is one."""
        if tuple(values.shape) != (1, 1):
            values = ops.broadcast_to(values, (self.rows, self.length))
        return ops.reshape(values, (-1,))

    def _zeroed(self, x: Tensor) -> Tensor:
        if self.mask is None:
            return x
        return ops.where(ops.expand_dims(self.mask, -1), x, ops.zeros((), x.dtype))

    def _has_one_token(self) -> bool:
        return isinstance(self.length, int) and self.length == 1

    def _reshape(self, x: Tensor, *sizes: Tensor) -> Tensor:
        # A shape of constants saves a decoding step three ops.
        constant = all(isinstance(size, int) and size for size in sizes)
        rows = -1 if constant and not isinstance(self.rows, int) else self.rows
        return ops.reshape(x, (rows, *sizes))
