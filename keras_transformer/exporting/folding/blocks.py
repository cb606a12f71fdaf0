"""What folded encoders and decoders share. Each works on `(N, D)`: a row for each real token."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.exporting.folding.kernels import Kernels, blocks_of, is_level
from keras_transformer.layers.normalization import TokenNorm

Function = Callable[[tf.Tensor], tf.Tensor]


class Block(NamedTuple):
    layer: Any
    kernels: Kernels
    level: bool

    def run(self, x: tf.Tensor, to_self: Function, to_memory: Function | None = None) -> tf.Tensor:
        x = self._around("self", self.layer.self_attention_residual, to_self, x)
        if to_memory is not None:
            x = self._around("query", self.layer.cross_attention_residual, to_memory, x)
        return self._around("expand", self.layer.feed_forward_residual, self._feed_forward, x)

    def _around(self, name: str, residual: Any, sublayer: Function, x: tf.Tensor) -> tf.Tensor:
        if self.level:
            return x + sublayer(x / tf.math.reduce_euclidean_norm(x, 1, keepdims=True))
        if residual.normalize_first:
            return x + sublayer(_normalized(residual.norm, x))
        return _scaled(_normalized(residual.norm, x + sublayer(x)), *self.kernels[f"{name}_norm"])

    def _feed_forward(self, x: tf.Tensor) -> tf.Tensor:
        expand = self.layer.feed_forward.expand
        y = expand.activation(product(x, self.kernels["expand"], expand.units))
        if "gated" in self.kernels:
            y *= product(x, self.kernels["gated"], expand.units)
        return product(y, self.kernels["contract"], x.shape[1])


def through(
    layer: keras.Layer,
    kernels: Kernels,
    x: tf.Tensor,
    positions: tf.Tensor,
    run: Callable[[int, Block, tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """`run` each block of `layer`, between a stack's positions and its last norm."""
    if "positions" in kernels:
        x += tf.gather(kernels["positions"], positions)
    if level := is_level(layer):
        x -= tf.reduce_mean(x, 1, keepdims=True) - layer.norm.epsilon**0.5
    for index, (block, own) in enumerate(zip(blocks_of(layer), kernels["blocks"], strict=True)):
        x = run(index, Block(block, own, level), x)
    return _scaled(_normalized(layer.norm, x), *kernels["norm"]) if "norm" in kernels else x


def product(x: tf.Tensor, weights: list[tf.Tensor], width: int) -> tf.Tensor:
    kernel, *bias = weights
    y = tf.matmul(x, kernel)
    y = y if kernel.shape[1] == width else tf.slice(y, [0, 0], [-1, width])
    return tf.nn.bias_add(y, *bias) if bias else y


def _normalized(norm: TokenNorm, x: tf.Tensor) -> tf.Tensor:
    if norm.center:
        x -= tf.reduce_mean(x, 1, keepdims=True)
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + norm.epsilon)


def _scaled(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor | None = None) -> tf.Tensor:
    return x * gamma if beta is None else tf.nn.bias_add(x * gamma, beta)
