"""Layers for your own models. They use `keras.ops` alone, so they run on every backend.

Shapes are written with `B` batch, `S` source length, `T` target length, `D` width, `H` heads,
`K` beams and `V` vocabulary. Masks are boolean, and True means "attend".
"""

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer.layers.dot_product import scaled_dot_product_attention
from keras_transformer.layers.embedding import TokenEmbedding
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.positions import PositionalEncoding
from keras_transformer.layers.recurrent_attention import BahdanauAttention, LuongAttention
from keras_transformer.layers.stacks import Decoder, Encoder

__all__ = [
    "BahdanauAttention",
    "Decoder",
    "DecoderBlock",
    "Encoder",
    "EncoderBlock",
    "FeedForward",
    "LuongAttention",
    "MultiHeadAttention",
    "PositionalEncoding",
    "TokenEmbedding",
    "scaled_dot_product_attention",
]
