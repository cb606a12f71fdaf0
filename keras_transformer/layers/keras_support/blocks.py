"""Making a block's parts from its options, and building them."""

from typing import Any

import keras

from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.context import KeysAndValues, Memory
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.keras_support.calls import BlockCall, build_part, keeps_cache
from keras_transformer.layers.keras_support.per_token import treats_tokens_alone
from keras_transformer.layers.kernels.cache import Cache
from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.normalization import Residual, make_norm
from keras_transformer.layers.options import BlockOptions
from keras_transformer.support.common import Shape, Tensor, check_sequence


class BlockLayer(BlockCall):
    @BlockOptions.in_signature
    def __init__(
        self, intermediate_dim: int | None = None, num_heads: int | None = None, **kwargs: Any
    ) -> None:
        options = BlockOptions.take(kwargs)
        super().__init__(**kwargs)
        self.intermediate_dim, self.num_heads, self.options = intermediate_dim, num_heads, options
        self.self_attention = self._self_attention()
        self.self_attention_residual = self._residual("self_attention_residual")
        self.feed_forward = self._feed_forward()
        self.feed_forward_residual = self._residual("feed_forward_residual")
        self.cross_attention: Any = None  # `build` makes one, if there is a memory

    def build_parts(self, shape: Shape, memory_shape: Shape | None) -> None:
        check_sequence("inputs", shape)
        self.width = shape[-1]
        build_part(self.self_attention, shape, shape)
        for part in (self.self_attention_residual, self.feed_forward, self.feed_forward_residual):
            build_part(part, shape)
        if memory_shape is not None:
            check_sequence("memory", memory_shape)
            self.cross_attention = self._attention(self._projections(2), "cross_attention")
            self.cross_attention.build(shape, memory_shape)
            self.cross_attention_residual = self._residual("cross_attention_residual")
            self.cross_attention_residual.build(shape)

    def check_memory(self, memory: object) -> None:
        if self.cross_attention is not None and memory is None:
            raise ValueError("This block was built with `memory`, so every call needs it.")
        if self.cross_attention is None and memory is not None:
            raise ValueError("This block was built without `memory`, so it cannot attend to one.")

    @property
    def reads_positions(self) -> bool:
        return bool(getattr(self.self_attention, "reads_positions", True))

    @property
    def has_cache(self) -> bool:
        attentions = filter(None, (self.self_attention, self.cross_attention))
        keep = all(map(keeps_cache, attentions)) and treats_tokens_alone(self.feed_forward)
        return super().has_cache and keep

    def empty_kv_cache(self, rows: Tensor, length: Tensor | None) -> Cache:
        return self.self_attention.empty_cache(rows, length)

    def project_memory(self, memory: Memory) -> KeysAndValues:
        return self.cross_attention.project_memory(memory)

    def _self_attention(self) -> Any:
        options = self.options.only("positions", "rotary_base", "rotary_scaling", "sliding_window")
        options |= self._projections(0)
        if prototype := self.options.attention:
            options |= self.options.only("key_dim", "num_key_value_heads")
            options["dropout"] = self.options.attention_dropout
            return prototype.make(options, self.part("self_attention"))
        return self._attention(options, "self_attention")

    def _attention(self, options: dict[str, Any], name: str) -> MultiHeadAttention:
        heads = self.options.only("key_dim", "num_key_value_heads")
        dropout = self.options.attention_dropout
        return MultiHeadAttention(
            self._heads(), dropout=dropout, **heads, **options, **self.part(name)
        )

    def _heads(self) -> int:
        own = self.options.attention and getattr(self.options.attention.layer, "num_heads", None)
        if self.num_heads is None and not own:
            raise ValueError("Give `num_heads`, the number of attention heads.")
        return int(self.num_heads or own or 0)

    def _feed_forward(self) -> Any:
        options = self.options.only("activation") | self._projections(1)
        if prototype := self.options.feed_forward:
            return prototype.make(options, self.part("feed_forward"))
        if self.intermediate_dim is None:
            raise ValueError("Give `intermediate_dim`, or a `feed_forward` of your own.")
        return FeedForward(self.intermediate_dim, **options, **self.part("feed_forward"))

    def _projections(self, index: int) -> dict[str, Any]:
        initializer = sibling_initializer(self.options.kernel_initializer, index)
        return self.options.only("use_bias", "kernel_regularizer") | {
            "kernel_initializer": initializer
        }

    def make_norm(self, **part: Any) -> keras.Layer:
        kind, epsilon = self.options.normalization, self.options.layer_norm_epsilon
        return make_norm(kind, epsilon, self._heads() if kind == "group" else 1, **part)

    def _residual(self, name: str) -> Residual:
        options = self.options.only("dropout", "normalize_first")
        return Residual(self.make_norm(**self.part("norm")), **options, **self.part(name))
