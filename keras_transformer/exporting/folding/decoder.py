"""A decoder's `decode_step`, or a single block's, for the beams that hold a hypothesis."""

import functools

import keras
import tensorflow as tf

from keras_transformer.exporting.folding.blocks import Block, product, through
from keras_transformer.exporting.folding.kernels import Kernels
from keras_transformer.layers import Decoder
from keras_transformer.layers.dot_product import HIDDEN_SCORE
from keras_transformer.layers.kernels.cache import GrowingCache
from keras_transformer.layers.positions import bias_at, rotate
from keras_transformer.models.protocol import Live, Nest


def remember(layer: keras.Layer, memory: Nest, mask: tf.Tensor | None = None) -> Nest:
    """From the layer's `cache_memory`: each block's keys and values, and what hides the padding."""
    memories = memory if isinstance(layer, Decoder) else [memory]
    if mask is None:
        return memories, []
    # A source that is all padding must give zeros, however its weights fall.
    real = tf.cast(mask, tf.float32)[:, None, :, None]
    hidden = tf.where(mask, 0.0, HIDDEN_SCORE)[:, None, None]
    return [(keys, values * real) for keys, values in memories], [hidden]


class Step:
    """One step of a search. `N` hypotheses are live, among `A * K` beams."""

    def __init__(self, position: tf.Tensor, live: Live) -> None:
        self.position, self.live = position, live
        self.routes = functools.cache(self._routes)

    def through(
        self, layer: keras.Layer, kernels: Kernels, x: tf.Tensor, cache: Nest, memory: Nest
    ) -> tuple[tf.Tensor, Nest]:
        """`layer.decode_step` for `(N, D)`, a token of each live hypothesis. The cache grows."""
        memories, hidden = memory
        caches = list(cache) if isinstance(layer, Decoder) else [cache]

        def run(index: int, block: Block, x: tf.Tensor) -> tf.Tensor:
            def to_self(x: tf.Tensor) -> tf.Tensor:
                y, caches[index] = self._to_self(block, kernels.get("distances"), caches[index], x)
                return y

            def to_memory(x: tf.Tensor) -> tf.Tensor:
                return self._to_memory(block, memories[index], hidden, x)

            return block.run(x, to_self, to_memory if "query" in block.kernels else None)

        x = through(layer, kernels, x, self.position, run)
        return x, caches if isinstance(layer, Decoder) else caches[0]

    def _to_self(
        self, block: Block, distances: tf.Tensor | None, cache: GrowingCache, x: tf.Tensor
    ) -> tuple[tf.Tensor, GrowingCache]:
        attention = block.layer.self_attention
        heads, groups, size = attention.num_heads, attention.num_key_value_heads, attention.head_dim
        sizes = [heads, groups, groups]
        y = product(x, block.kernels["self"], sum(sizes) * size)
        y = tf.reshape(y, [-1, sum(sizes), 1, size])
        if attention.positions == "rotary":
            y, values = tf.split(y, [heads + groups, groups], 1)
            y = rotate(y, tf.reshape(self.position, [1, 1]), attention.rotary_base)
            queries, keys = tf.split(y, sizes[:2], 1)
        else:
            queries, keys, values = tf.split(y, sizes, 1)
        cache = GrowingCache(tf.concat([cache.keys, keys], 2), tf.concat([cache.values, values], 2))
        seen = self.position + 1
        if window := attention.sliding_window:
            cache = GrowingCache(*(part[:, :, -window:] for part in cache))
            seen = tf.minimum(seen, window)
        if groups != heads:  # the heads that share keys are their queries
            queries = tf.reshape(queries, [-1, groups, heads // groups, size])
        scores = tf.matmul(queries, cache.keys, transpose_b=True)
        if distances is not None:
            bias = bias_at(distances, tf.range(1 - seen, 1)[None, None, None])
            scores += tf.reshape(bias, [groups, heads // groups, -1])
        y = tf.reshape(tf.nn.softmax(scores) @ cache.values, [-1, heads * size])
        return product(y, block.kernels["self_output"], x.shape[1]), cache

    def _to_memory(
        self, block: Block, memory: Nest, hidden: list[tf.Tensor], x: tf.Tensor
    ) -> tf.Tensor:
        attention, (keys, values) = block.layer.cross_attention, memory
        heads, size = attention.num_heads, attention.head_dim
        there, back = self.routes(heads, attention.num_key_value_heads)
        queries = tf.reshape(product(x, block.kernels["query"], heads * size), [-1, size])
        scores = sum(hidden, tf.matmul(tf.gather(queries, there), keys, transpose_b=True))
        y = tf.gather(tf.reshape(tf.nn.softmax(scores) @ values, [-1, size]), back)
        return product(tf.reshape(y, [-1, heads * size]), block.kernels["cross_output"], x.shape[1])

    def _routes(self, heads: int, groups: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Indices that take heads from `(N, H)` to their sentences' `(A, H, K)`, and back."""
        head, beams = tf.range(heads), tf.shape(self.live.rows)[1]
        there = self.live.rows[:, None] * heads + head[:, None]
        if groups != heads:
            there = tf.reshape(there, [-1, groups, heads // groups * beams])
        beam = self.live.beams[:, None]
        return there, (beam // beams * heads + head) * beams + beam % beams
