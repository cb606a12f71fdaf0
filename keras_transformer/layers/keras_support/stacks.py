"""Making a stack's parts from its options, and building them."""

from collections.abc import Callable
from typing import Any, ClassVar

from keras_transformer.layers.context import KeysAndValues, Memory
from keras_transformer.layers.keras_support import signatures
from keras_transformer.layers.keras_support.blocks import BlockLayer
from keras_transformer.layers.keras_support.calls import BlockCall, build_part, keeps_cache
from keras_transformer.layers.keras_support.prototypes import Prototype
from keras_transformer.layers.kernels.cache import Cache
from keras_transformer.layers.kernels.dropout import Dropout
from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.normalization import make_norm
from keras_transformer.layers.options import BlockOptions
from keras_transformer.layers.positions import PositionalEncoding, RelativeBias
from keras_transformer.layers.recording import Record
from keras_transformer.support.common import (
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_sequence,
)

ADDED_POSITIONS = ("sinusoidal", "learned")
POSITIONS = (*ADDED_POSITIONS, "rotary", "relative")


class StackLayer(BlockCall):
    block_class: ClassVar[type[BlockLayer]]

    @BlockOptions.in_signature
    def __init__(
        self,
        num_layers: int,
        intermediate_dim: int | None = None,
        num_heads: int | None = None,
        *,
        learned_length: int = 512,
        count_padding: bool = False,
        block: Any = None,
        **kwargs: Any,
    ) -> None:
        options = BlockOptions.take(kwargs)
        super().__init__(**kwargs)
        check_positive(num_layers=num_layers)
        check_choice("positions", options.positions, (None, *POSITIONS))
        self.num_layers, self.intermediate_dim = num_layers, intermediate_dim
        self.num_heads, self.options, self.block = num_heads, options, Prototype.of("block", block)
        self.learned_length, self.count_padding = learned_length, count_padding

        self.positions = None
        if options.positions in ADDED_POSITIONS:
            self.positions = PositionalEncoding(
                learned_length=learned_length if options.positions == "learned" else None,
                count_padding=count_padding,
                **self.part("positions"),
            )
        self.dropout = Dropout(options.dropout, **self.part("dropout"))
        self.blocks = [self._block(index) for index in range(num_layers)]
        self._share_relative_bias()
        self.norm = self._last_norm()

    def _block(self, index: int) -> Any:
        options = self.options.replace(
            positions=None if self.positions else self.options.positions,
            kernel_initializer=sibling_initializer(self.options.kernel_initializer, index),
            attention=self.options.attention and self.options.attention.sibling(index),
            feed_forward=self.options.feed_forward and self.options.feed_forward.sibling(index),
        )
        part = self.part(f"block_{index}")
        if self.block is None:
            return self.block_class(self.intermediate_dim, self.num_heads, **vars(options), **part)
        return self.block.sibling(index).make(vars(options), part)

    def _share_relative_bias(self) -> None:
        attentions: Any = [getattr(block, "self_attention", None) for block in self.blocks]
        if getattr(attentions[0], "positions", None) == "relative":
            shared = RelativeBias(attentions[0].num_heads, **self.part("relative_bias"))
            for attention in attentions:
                attention.relative_bias = shared

    def _last_norm(self) -> Any:
        last, part = self.blocks[-1], self.part("norm")
        if isinstance(last, BlockLayer):
            return last.make_norm(**part) if last.options.normalize_first else None
        kind, epsilon = self.options.normalization, self.options.layer_norm_epsilon
        groups = self.num_heads if kind == "group" and self.num_heads else 1
        return make_norm(kind, epsilon, groups, **part) if self.options.normalize_first else None

    def build_parts(self, shape: Shape, memory_shape: Shape | None) -> None:
        check_sequence("inputs", shape)
        self.width, shapes = shape[-1], [x for x in (shape, memory_shape) if x]
        if memory_shape and getattr(self.blocks[0], "is_causal", True) is False:
            raise ValueError("An `EncoderBlock` cannot attend to `memory`. Give a `DecoderBlock`.")
        for block in self.blocks:
            build_part(block, *shapes)
        for part in filter(None, (self.positions, self.norm)):
            build_part(part, shape)

    def check_memory(self, memory: object) -> None:
        if isinstance(self.blocks[0], BlockLayer):
            self.blocks[0].check_memory(memory)

    @property
    def reads_positions(self) -> bool:
        return bool(self.positions or getattr(self.blocks[0], "reads_positions", True))

    def scores(self, records: list[Record]) -> list[Any]:
        """Each block's self-attention weights, and then each one's cross-attention weights."""
        crossing = {getattr(block, "cross_attention", None) for block in self.blocks}
        own = [weights for layer, weights in records if layer not in crossing]
        cross = [weights for layer, weights in records if layer in crossing]
        return [own, cross] if crossing - {None} else [own]

    @property
    def has_cache(self) -> bool:
        adds_ours = self.positions is None or not signatures.overrides(self.positions, "call")
        return super().has_cache and adds_ours and all(map(keeps_cache, self.blocks))

    def empty_kv_cache(self, rows: Tensor, length: Tensor | None) -> list[Cache]:
        return [block.empty_cache(rows, length) for block in self.blocks]

    def project_memory(self, memory: Memory) -> list[KeysAndValues]:
        return [block.project_memory(memory) for block in self.blocks]

    def rematerialized_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Each block is computed again by itself. A whole stack would save no memory."""
        return call
