"""Copies of blocks and stacks, whose projections and norms are products with folded kernels."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.exporting.folding.kernels import Kernels, blocks_of, is_level
from keras_transformer.layers import MultiHeadAttention, PositionalEncoding
from keras_transformer.layers.context import Context
from keras_transformer.layers.normalization import TokenNorm
from keras_transformer.layers.stacks import Stack
from keras_transformer.support.internals import converter, with_parts

Function = Callable[[tf.Tensor], tf.Tensor]


def with_kernels(layer: keras.Layer, kernels: Kernels) -> Any:
    """A copy that computes what `layer` does in inference, from `fold(layer)`."""
    level, tables = is_level(layer), kernels.get("distances")
    relative_bias = tables and SimpleNamespace(table=lambda causal: tables[causal])
    blocks = [
        _block(block, own, level, relative_bias)
        for block, own in zip(blocks_of(layer), kernels["blocks"], strict=True)
    ]
    if not isinstance(layer, Stack):
        return blocks[0]
    parts: dict[str, Any] = {"blocks": blocks}
    if "norm" in kernels:
        parts["norm"] = _norm(layer.norm, *kernels["norm"])
    if "positions" in kernels:
        parts["positions"] = with_parts(layer.positions, _FromTable, table=kernels["positions"])
    if level:  # dropout stands just before the blocks, and has nothing to do here
        parts["dropout"] = lambda x: x - (tf.reduce_mean(x, 1, True) - layer.norm.epsilon**0.5)
    return with_parts(layer, **parts)


def _block(block: Any, kernels: Kernels, level: bool, relative_bias: Any) -> Any:
    def product(name: str, *dense: Any) -> Function:
        return _product(kernels[name], sum(layer.units for layer in dense))

    def residual(name: str, own: Any) -> Any:
        if level:
            return with_parts(own, norm=_to_unit_length)
        return with_parts(own, norm=_norm(own.norm, *kernels.get(f"{name}_norm", ())))

    own, network = block.self_attention, block.feed_forward
    expand = product("expand", network.expand)
    parts = {
        "self_attention": with_parts(
            *(own, _Joined),
            joined=product("self", own.query_dense, own.key_dense, own.value_dense),
            output_dense=product("self_output", own.output_dense),
            relative_bias=relative_bias,
            scale=1.0,
        ),
        "self_attention_residual": residual("self", block.self_attention_residual),
        "feed_forward": with_parts(
            network,
            expand=lambda x: network.expand.activation(expand(x)),
            gated=network.gated and product("gated", network.gated),
            contract=product("contract", network.contract),
        ),
        "feed_forward_residual": residual("expand", block.feed_forward_residual),
    }
    if (cross := block.cross_attention) is not None:
        parts["cross_attention"] = with_parts(
            cross,
            query_dense=product("query", cross.query_dense),
            key_dense=product("keys", cross.key_dense),
            value_dense=product("values", cross.value_dense),
            output_dense=product("cross_output", cross.output_dense),
            scale=1.0,
        )
        parts["cross_attention_residual"] = residual("query", block.cross_attention_residual)
    return with_parts(block, **parts)


class _Joined(MultiHeadAttention):
    """Self-attention, whose queries, keys and values come from one product."""

    def project(self, x: tf.Tensor, context: Context) -> Any:
        heads = context.layout.split_heads(self.joined(x), self.head_dim)
        return tf.split(heads, [self.num_heads, *[self.num_key_value_heads] * 2], 1)


class _FromTable(PositionalEncoding):
    """A translator's step looks its one position up, since the caps keep that within the table."""

    def on_rows(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        if context.step is None:
            return super().on_rows(x, context)
        return x + tf.gather(self.table, context.step.position)


def _product(weights: list[Any], width: int) -> Function:
    strips, *bias = weights

    def product(x: tf.Tensor) -> tf.Tensor:
        parts = [tf.matmul(x, strip) for strip in strips]
        y = tf.concat(parts, 1) if len(parts) > 1 else parts[0]
        y = y if y.shape[1] == width else tf.slice(y, [0, 0], [-1, width])
        return tf.nn.bias_add(y, *bias) if bias else y

    return product


def _to_unit_length(x: tf.Tensor) -> tf.Tensor:
    if converter():  # which lacks the op
        return x * tf.math.rsqrt(tf.reduce_sum(x * x, 1, keepdims=True))
    return x / tf.math.reduce_euclidean_norm(x, 1, True)


def _norm(norm: TokenNorm, gamma: tf.Tensor | None = None, *beta: tf.Tensor) -> Function:
    """A pre-norm has no weights of its own here, since they are in the kernel that follows it."""

    def normalize(x: tf.Tensor) -> tf.Tensor:
        if norm.center:
            x -= tf.reduce_mean(x, 1, keepdims=True)
        x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + norm.epsilon)
        x = x if gamma is None else x * gamma
        return tf.nn.bias_add(x, *beta) if beta else x

    return normalize
