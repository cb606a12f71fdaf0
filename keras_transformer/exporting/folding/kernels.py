"""The weights that loading an export derives from a stack's, or from a single block's.

A pre-norm's gain and the attention's scale go into the kernels that follow them. Kernels that read
the same input are joined, and those that a CPU multiplies slowly are padded or cut into strips.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.exporting.signatures import MAX_OUTPUT_IDS
from keras_transformer.layers import (
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    FeedForward,
    MultiHeadAttention,
)
from keras_transformer.layers.keras_support.parts import is_stock
from keras_transformer.layers.normalization import TokenNorm
from keras_transformer.layers.positions import sinusoids
from keras_transformer.layers.stacks import Stack
from keras_transformer.models.protocol import Nest
from keras_transformer.support import internals

Kernels = dict[str, Nest]
LayOut = Callable[[tf.Tensor], list[tf.Tensor]]  # a kernel's columns, in one part or in several

# The rows of a kernel whose width is a multiple of this compete for a few sets of the CPU's cache.
# One more cache line in each row makes the product up to twice as fast.
_ALIASED_WIDTH, _CACHE_LINE = 512, 16
# oneDNN leaves a product in one thread if it fits a core's cache. For a few rows, several such
# products side by side read the weights a third faster than one that it shares among threads.
_STRIP_SIZE, _MOST_STRIPS = 225_000, 8


def blocks_of(layer: keras.Layer) -> list[Any]:
    return layer.blocks if isinstance(layer, Stack) else [layer]


def foldable(layer: keras.Layer) -> list[keras.Layer]:
    """The outermost stacks and blocks in a model whose every part is known, in plain float32."""
    if type(layer) in (Encoder, Decoder, EncoderBlock, DecoderBlock):
        dtypes = {layer.compute_dtype, *(weight.dtype for weight in layer.weights)}
        is_known = layer.built and is_stock(layer) and all(map(_is_plain, blocks_of(layer)))
        return [layer] if is_known and dtypes == {"float32"} else []
    if hasattr(layer, "has_cache"):  # a subclass's `forward` runs its parts itself
        return []
    return list(dict.fromkeys(x for part in internals.layers_in(layer) for x in foldable(part)))


def _is_plain(block: Any) -> bool:
    if type(block) not in (EncoderBlock, DecoderBlock):
        return False
    norm = block.feed_forward_residual.norm
    kinds = type(block.self_attention), type(block.feed_forward), type(norm)
    return kinds == (MultiHeadAttention, FeedForward, TokenNorm) and norm.groups == 1


def is_level(layer: keras.Layer) -> bool:
    """Whether the vectors between this layer's sublayers can all be kept at one mean.

    They can in a stack of pre-norm blocks with layer norms, since whatever reads them takes the
    mean away. Then a norm costs two ops and not seven: a vector whose mean is `sqrt(epsilon)` has
    the length `sqrt(D * (variance + epsilon))`, and dividing by that is all that is left to do.
    """
    return isinstance(layer, Stack) and layer.norm is not None and layer.norm.center


def fold(layer: keras.Layer, lay_out: LayOut) -> Kernels:
    blocks, level = blocks_of(layer), is_level(layer)
    folded: Kernels = {"blocks": [_fold_block(block, level, lay_out) for block in blocks]}
    if (relative := blocks[0].self_attention.relative_bias) is not None:
        folded["distances"] = [relative.table(causal) for causal in (False, True)]
    if isinstance(layer, Stack) and layer.norm is not None:
        folded["norm"] = list(map(tf.convert_to_tensor, layer.norm.weights))
    if isinstance(layer, Decoder) and layer.positions and blocks[0].cross_attention:
        folded["positions"] = (
            tf.convert_to_tensor(layer.positions.embeddings)
            if layer.positions.learned_length
            else sinusoids(tf.range(MAX_OUTPUT_IDS), blocks[0].feed_forward.contract.units)
        )
    return folded


def _fold_block(block: Any, level: bool, lay_out: LayOut) -> Kernels:
    own, cross, network = block.self_attention, block.cross_attention, block.feed_forward
    residuals = {"self": block.self_attention_residual, "expand": block.feed_forward_residual}
    scale = own.head_dim**-0.5
    readers = {
        "self": [(own.query_dense, scale), (own.key_dense, 1), (own.value_dense, 1)],
        "expand": [(network.expand, 1)],
    }
    writers = {"self_output": own.output_dense, "contract": network.contract}
    if network.gated is not None:
        readers["gated"], residuals["gated"] = [(network.gated, 1)], block.feed_forward_residual
    if cross is not None:
        readers["query"] = [(cross.query_dense, cross.head_dim**-0.5)]
        residuals["query"] = block.cross_attention_residual
        writers["cross_output"] = cross.output_dense

    folded: Kernels = {
        name: _reader(parts, residuals[name], level) for name, parts in readers.items()
    }
    folded |= {name: _writer(dense, level) for name, dense in writers.items()}
    if cross is not None:
        folded["keys"] = _joined([(cross.key_dense, 1)])
        folded["values"] = _joined([(cross.value_dense, 1)])
    folded = {name: [lay_out(kernel), *bias] for name, (kernel, *bias) in folded.items()}
    for name, residual in residuals.items():
        if not residual.normalize_first:
            folded[f"{name}_norm"] = list(map(tf.convert_to_tensor, residual.norm.weights))
    return folded


def _reader(parts: list[tuple[Any, float]], residual: Any, level: bool) -> list[tf.Tensor]:
    """A sublayer's first kernel and perhaps its bias, with the pre-norm's weights in them."""
    kernel, *biases = _joined(parts)
    if residual.normalize_first:
        if residual.norm.center:
            biases = [sum(biases, tf.matmul(residual.norm.beta[None], kernel)[0])]
        kernel *= residual.norm.gamma[:, None]
    if level:  # so that it ignores its input's mean
        kernel = (kernel - tf.reduce_mean(kernel, 0)) * kernel.shape[0] ** 0.5
    return [kernel, *biases]


def _writer(dense: Any, level: bool) -> list[tf.Tensor]:
    """A sublayer's last kernel, and perhaps its bias."""
    weights = _joined([(dense, 1)])
    if level:  # so that it leaves the mean where it is
        weights = [weight - tf.reduce_mean(weight, -1, keepdims=True) for weight in weights]
    return weights


def _joined(parts: list[tuple[Any, float]]) -> list[tf.Tensor]:
    """One kernel, and perhaps a bias, for some scaled dense layers."""
    kernel = tf.concat([tf.convert_to_tensor(dense.kernel) * scale for dense, scale in parts], 1)
    if not parts[0][0].use_bias:
        return [kernel]
    return [kernel, tf.concat([dense.bias * scale for dense, scale in parts], 0)]


def whole(kernel: tf.Tensor) -> list[tf.Tensor]:
    """For hundreds of rows. TensorFlow can then fuse the bias and the activation."""
    return [kernel]


def padded(kernel: tf.Tensor) -> list[tf.Tensor]:
    """For tens of rows, such as a search's beams."""
    is_aliased = kernel.shape[1] % _ALIASED_WIDTH == 0
    return [tf.pad(kernel, [[0, 0], [0, _CACHE_LINE]]) if is_aliased else kernel]


def in_strips(kernel: tf.Tensor) -> list[tf.Tensor]:
    """For a row or a few."""
    height, width = kernel.shape
    if not 1 < (count := math.ceil(height * width / _STRIP_SIZE)) <= _MOST_STRIPS:
        return padded(kernel)
    each = math.ceil(width / (count + count % 2))
    return [kernel[:, start : start + each] for start in range(0, width, each)]
