"""How queries meet keys: all at once, or a chunk at a time for a sliding window."""

from keras import ops

from keras_transformer._common import Tensor


class AllPairs:
    """Every query meets every key, in one `(T, S)` matrix."""

    def __init__(self, num_queries: Tensor, num_keys: Tensor) -> None:
        self.offsets = _offsets(num_queries, num_keys)

    def queries(self, x: Tensor) -> Tensor:
        return x

    def keys(self, x: Tensor) -> Tensor:
        return x

    def outputs(self, x: Tensor) -> Tensor:
        return x


class Chunks:
    """Each chunk of `window` queries meets the keys of its own chunk and the ones beside it.

    The chunks become rows of a larger batch, so ordinary attention does the rest, at a cost of
    `T * window` rather than `T * S`. Positions past either end are filled with zeros.
    """

    def __init__(self, num_queries: Tensor, num_keys: Tensor, window: int, causal: bool) -> None:
        if isinstance(num_queries, int) and isinstance(num_keys, int):
            self.size = min(window, max(num_queries, num_keys))
        else:
            self.size = ops.minimum(window, ops.maximum(num_queries, num_keys))
        self.length = num_queries
        self.count = (num_queries + self.size - 1) // self.size
        self.span = 2 if causal else 3  # the chunk before, this one, and perhaps the next
        self.offsets = _offsets(self.size, self.span * self.size) - self.size

    @staticmethod
    def can_split(*lengths: Tensor) -> bool:
        """Not JAX's symbolic lengths, which Keras passes to find a layer's output shape."""
        return all(isinstance(length, int) or ops.is_tensor(length) for length in lengths)

    def queries(self, x: Tensor) -> Tensor:
        """`(B, T, D)` to `(B * chunks, size, D)`."""
        x = _pad(x, 0, self.count * self.size - self.length)
        return ops.reshape(x, (-1, self.size, x.shape[-1]))

    def keys(self, x: Tensor) -> Tensor:
        """`(B, S, D)` to `(B * chunks, span * size, D)`."""
        width, reach = x.shape[-1], (self.count + 1) * self.size
        x = x[:, :reach]
        x = _pad(x, self.size, reach - ops.shape(x)[1])
        x = ops.reshape(x, (-1, self.count + 2, self.size, width))
        x = ops.concatenate([x[:, i : i + self.count] for i in range(self.span)], axis=2)
        return ops.reshape(x, (-1, self.span * self.size, width))

    def outputs(self, x: Tensor) -> Tensor:
        """The inverse of `queries`."""
        return ops.reshape(x, (-1, self.count * self.size, x.shape[-1]))[:, : self.length]


def _offsets(num_queries: Tensor, num_keys: Tensor) -> Tensor:
    """Key position minus query position, `(T, S)`. Masks and relative biases derive from it."""
    queries, keys = ops.arange(num_queries, dtype="int32"), ops.arange(num_keys, dtype="int32")
    return keys[None, :] - queries[:, None]


def _pad(x: Tensor, before: Tensor, after: Tensor) -> Tensor:
    batch, _, width = ops.shape(x)
    left, right = (ops.zeros((batch, n, width), x.dtype) for n in (before, after))
    return ops.concatenate([left, x, right], axis=1)
