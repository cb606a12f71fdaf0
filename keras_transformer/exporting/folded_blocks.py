"""A decoder block's step in a search, in half the ops. The tests hold it equal to the layer's.

Loading an export folds a pre-norm's gain and the attention's scale into the kernels, joins the
query, key and value kernels, and pads those that a CPU multiplies slowly.
"""

import functools
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.layers import Decoder, DecoderBlock
from keras_transformer.layers.dot_product import HIDDEN_SCORE
from keras_transformer.layers.kernels.cache import GrowingCache
from keras_transformer.layers.normalization import TokenNorm
from keras_transformer.layers.positions import bias_at, rotate
from keras_transformer.models.protocol import Live, Nest

# The rows of a kernel whose width is a multiple of this compete for a few sets of the CPU's cache.
# One more cache line in each row makes the product up to twice as fast.
_ALIASED_WIDTH, _CACHE_LINE = 512, 16


def blocks_of(layer: keras.Layer) -> list[DecoderBlock]:
    return layer.blocks if isinstance(layer, Decoder) else [layer]


def can_fold(layer: keras.Layer) -> bool:
    """Whether this is one of our decoders or their blocks, in plain float32 with plain norms."""
    if type(layer) not in (Decoder, DecoderBlock) or layer.compute_dtype != "float32":
        return False
    norm = blocks_of(layer)[0].feed_forward_residual.norm
    floats = all(weight.dtype == "float32" for weight in layer.weights)
    return floats and isinstance(norm, TokenNorm) and norm.groups == 1


def fold(layer: keras.Layer) -> list[dict[str, Nest]]:
    """Each block's kernels, as `Step.through` takes them."""
    return [_fold_block(block) for block in blocks_of(layer)]


def _fold_block(block: DecoderBlock) -> dict[str, Nest]:
    own, cross, network = block.self_attention, block.cross_attention, block.feed_forward
    scale = own.head_dim**-0.5
    projections = [(own.query_dense, scale), (own.key_dense, 1), (own.value_dense, 1)]
    folded = {
        "self": _joined(projections, block.self_attention_residual),
        "self_output": _joined([(own.output_dense, 1)]),
        "expand": _joined([(network.expand, 1)], block.feed_forward_residual),
        "contract": _joined([(network.contract, 1)]),
    }
    if network.gated is not None:
        folded["gated"] = _joined([(network.gated, 1)], block.feed_forward_residual)
    if cross is not None:
        folded["query"] = _joined([(cross.query_dense, scale)], block.cross_attention_residual)
        folded["cross_output"] = _joined([(cross.output_dense, 1)])
    if own.relative_bias is not None:
        folded["distances"] = own.relative_bias.table(causal=True)
    return folded


def _joined(parts: list[tuple[keras.layers.Dense, float]], residual: Any = None) -> list[tf.Tensor]:
    """One kernel, and perhaps a bias, for scaled dense layers that follow `residual`'s pre-norm."""
    kernel = tf.concat([tf.convert_to_tensor(dense.kernel) * scale for dense, scale in parts], 1)
    biases = []
    if parts[0][0].use_bias:
        biases.append(tf.concat([dense.bias * scale for dense, scale in parts], 0))
    if residual is not None and residual.normalize_first:
        if residual.norm.center:
            biases.append(tf.matmul(residual.norm.beta[None], kernel)[0])
        kernel *= residual.norm.gamma[:, None]
    if kernel.shape[1] % _ALIASED_WIDTH == 0:
        kernel = tf.pad(kernel, [[0, 0], [0, _CACHE_LINE]])
    return [kernel, tf.add_n(biases)] if biases else [kernel]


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
    """What all blocks share in one step. `N` hypotheses are live, among `A * K` beams."""

    def __init__(self, position: tf.Tensor, live: Live) -> None:
        self.positions, self.live = tf.reshape(position, [1, 1]), live
        self.routes = functools.cache(self._routes)

    def _routes(self, heads: int, groups: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Indices that take heads from `(N, H)` to their sentences' `(A, H, K)`, and back."""
        head, beams = tf.range(heads), tf.shape(self.live.rows)[1]
        there = self.live.rows[:, None] * heads + head[:, None]
        if groups != heads:
            there = tf.reshape(there, [-1, groups, heads // groups * beams])
        beam = self.live.beams[:, None]
        return there, (beam // beams * heads + head) * beams + beam % beams

    def through(
        self, layer: keras.Layer, kernels: Nest, x: tf.Tensor, cache: Nest, memory: Nest
    ) -> tuple[tf.Tensor, Nest]:
        """`layer.decode_step` for `(N, D)`, a token of each live hypothesis. The cache grows."""
        memories, hidden = memory
        if not isinstance(layer, Decoder):
            return _Block(layer, kernels[0], self).run(x, cache, memories[0], hidden)
        if layer.positions is not None:
            zeros = tf.zeros([1, 1, x.shape[1]])
            x = tf.nn.bias_add(
                x, layer.positions(zeros, positions=self.positions, mask=False)[0, 0]
            )
        caches = []
        for block, own, old, seen in zip(layer.blocks, kernels, cache, memories, strict=True):
            x, new = _Block(block, own, self).run(x, old, seen, hidden)
            caches.append(new)
        return x if layer.norm is None else _scaled(layer.norm, _normalized(layer.norm, x)), caches


class _Block(NamedTuple):
    layer: DecoderBlock
    kernels: dict[str, Nest]
    step: Step

    def run(
        self, x: tf.Tensor, cache: GrowingCache, memory: Nest, hidden: list[tf.Tensor]
    ) -> tuple[tf.Tensor, GrowingCache]:
        layer = self.layer
        y, cache = self.attend_to_self(_before(layer.self_attention_residual, x), cache)
        x = _after(layer.self_attention_residual, x + y)
        if layer.cross_attention is not None:
            y = self.attend_to_memory(_before(layer.cross_attention_residual, x), memory, hidden)
            x = _after(layer.cross_attention_residual, x + y)
        y = self.feed_forward(_before(layer.feed_forward_residual, x))
        return _after(layer.feed_forward_residual, x + y), cache

    def attend_to_self(self, x: tf.Tensor, cache: GrowingCache) -> tuple[tf.Tensor, GrowingCache]:
        attention = self.layer.self_attention
        heads, groups, size = attention.num_heads, attention.num_key_value_heads, attention.head_dim
        sizes = [heads, groups, groups]
        x = tf.reshape(self.product("self", x, sum(sizes) * size), [-1, sum(sizes), 1, size])
        if attention.positions == "rotary":
            x, values = tf.split(x, [heads + groups, groups], 1)
            x = rotate(x, self.step.positions, attention.rotary_base)
            queries, keys = tf.split(x, sizes[:2], 1)
        else:
            queries, keys, values = tf.split(x, sizes, 1)
        cache = GrowingCache(tf.concat([cache.keys, keys], 2), tf.concat([cache.values, values], 2))
        if window := attention.sliding_window:
            cache = GrowingCache(*(part[:, :, -window:] for part in cache))
        if groups != heads:  # the heads that share keys are their queries
            queries = tf.reshape(queries, [-1, groups, heads // groups, size])
        scores = tf.matmul(queries, cache.keys, transpose_b=True)
        if "distances" in self.kernels:
            distances = tf.range(1 - tf.shape(cache.keys)[2], 1)
            bias = bias_at(self.kernels["distances"], distances[None, None, None])
            scores += tf.reshape(bias, [groups, heads // groups, -1])
        y = tf.reshape(tf.matmul(tf.nn.softmax(scores), cache.values), [-1, heads * size])
        return self.product("self_output", y, attention.output_dense.units), cache

    def attend_to_memory(self, x: tf.Tensor, memory: Nest, hidden: list[tf.Tensor]) -> tf.Tensor:
        attention, (keys, values) = self.layer.cross_attention, memory
        assert attention is not None
        heads, size = attention.num_heads, attention.head_dim
        there, back = self.step.routes(heads, attention.num_key_value_heads)
        queries = tf.gather(tf.reshape(self.product("query", x, heads * size), [-1, size]), there)
        scores = sum(hidden, tf.matmul(queries, keys, transpose_b=True))
        y = tf.gather(tf.reshape(tf.matmul(tf.nn.softmax(scores), values), [-1, size]), back)
        return self.product("cross_output", tf.reshape(y, [-1, heads * size]), x.shape[1])

    def feed_forward(self, x: tf.Tensor) -> tf.Tensor:
        expand = self.layer.feed_forward.expand
        y = expand.activation(self.product("expand", x, expand.units))
        if "gated" in self.kernels:
            y *= self.product("gated", x, expand.units)
        return self.product("contract", y, x.shape[1])

    def product(self, name: str, x: tf.Tensor, width: int) -> tf.Tensor:
        kernel, *bias = self.kernels[name]
        y = tf.matmul(x, kernel)
        y = y if kernel.shape[1] == width else tf.slice(y, [0, 0], [-1, width])
        return tf.nn.bias_add(y, *bias) if bias else y


def _before(residual: Any, x: tf.Tensor) -> tf.Tensor:
    return _normalized(residual.norm, x) if residual.normalize_first else x


def _after(residual: Any, x: tf.Tensor) -> tf.Tensor:
    return x if residual.normalize_first else _scaled(residual.norm, _normalized(residual.norm, x))


def _normalized(norm: TokenNorm, x: tf.Tensor) -> tf.Tensor:
    if norm.center:
        x -= tf.reduce_mean(x, 1, keepdims=True)
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + norm.epsilon)


def _scaled(norm: TokenNorm, x: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(x * norm.gamma, norm.beta) if norm.center else x * norm.gamma
