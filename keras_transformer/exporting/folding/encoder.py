"""A Transformer's `encode`. Only attention sees the padding; every product leaves it out."""

import functools

import tensorflow as tf

from keras_transformer.exporting.folding.blocks import Block, product, through
from keras_transformer.exporting.folding.kernels import Kernels
from keras_transformer.layers.dot_product import HIDDEN_SCORE
from keras_transformer.layers.masks import Pattern, Tokens, count_positions
from keras_transformer.layers.positions import bias_at, rotate
from keras_transformer.models import Transformer
from keras_transformer.models.protocol import Nest


class Source:
    """`(B, S)` padded ids, of which `N` are real."""

    def __init__(self, model: Transformer, ids: tf.Tensor) -> None:
        self.model, self.length = model, tf.shape(ids)[1]
        self.mask = ids != model.pad_id
        kept = tf.reshape(self.mask | (tf.range(self.length) == 0), [-1])  # so that N is never 0
        self.places = tf.cast(tf.reshape(tf.where(kept), [-1]), tf.int32)  # (N,) among B * S
        self.rows = tf.reshape(tf.cumsum(tf.cast(kept, tf.int32)) - 1, [-1, 1, self.length])
        tokens = Tokens(None if model.count_padding else self.mask)
        self.positions = count_positions(tokens, self.length) + tf.zeros_like(ids)
        self.ids = self._real(ids)

    def memory(self, kernels: Kernels, for_decoder: list[Nest]) -> list[list[tf.Tensor]]:
        """Each decoder block's keys and values."""
        encoder = self.model.encoder
        pattern = Pattern(keys=Tokens(self.mask), window=encoder.options.sliding_window)
        bias = tf.where(pattern.mask(self.length, self.length), 0.0, HIDDEN_SCORE)
        if "distances" in kernels:
            bias += bias_at(kernels["distances"], pattern.distances(self.length, self.length))

        def run(index: int, block: Block, x: tf.Tensor) -> tf.Tensor:
            return block.run(x, functools.partial(self._attend, block, bias))

        x = self.model.embedding.lookup(self.ids)
        x = through(encoder, kernels, x, self._real(self.positions), run)
        groups = encoder.blocks[0].self_attention.num_key_value_heads
        heads = [range(groups), range(groups, 2 * groups)]
        return [self._heads(x, weights, heads) for weights in for_decoder]

    def _attend(self, block: Block, bias: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        attention = block.layer.self_attention
        count, groups = attention.num_heads, attention.num_key_value_heads
        shared = [count + head // (count // groups) for head in range(count)]
        heads = [range(count), shared, [head + groups for head in shared]]
        queries, keys, values = self._heads(x, block.kernels["self"], heads)
        if attention.positions == "rotary":
            queries, keys = (
                rotate(y, self.positions, attention.rotary_base) for y in (queries, keys)
            )
        y = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) + bias) @ values
        place = self.places[:, None]
        back = (place // self.length * count + tf.range(count)) * self.length + place % self.length
        y = tf.gather(tf.reshape(y, [-1, attention.head_dim]), back)
        y = tf.reshape(y, [-1, count * attention.head_dim])
        return product(y, block.kernels["self_output"], x.shape[1])

    def _heads(self, x: tf.Tensor, weights: list[tf.Tensor], wanted: Nest) -> list[tf.Tensor]:
        """A `(B, heads, S, d)` for each list of heads in `wanted`, from one product."""
        count, size = wanted[-1][-1] + 1, self.model.encoder.blocks[0].self_attention.head_dim
        y = tf.reshape(product(x, weights, count * size), [-1, size])
        return [tf.gather(y, self.rows * count + [[head] for head in heads]) for heads in wanted]

    def _real(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), self.places)
