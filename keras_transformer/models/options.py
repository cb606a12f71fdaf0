"""The sizes and options of `Transformer` and `LanguageModel`, and the parts that they describe."""

import dataclasses
from typing import Any, Self, TypeVar

from keras_transformer.layers.keras_support.prototypes import Prototype
from keras_transformer.layers.keras_support.stacks import POSITIONS
from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.options import BlockOptions
from keras_transformer.layers.stacks import Stack
from keras_transformer.support.common import check_choice

SomeStack = TypeVar("SomeStack", bound=Stack)


@dataclasses.dataclass(frozen=True)
class ModelOptions(BlockOptions):
    """`Transformer` explains each. The defaults are the paper's base model."""

    num_layers: int = 6
    hidden_dim: int = 512
    num_heads: int = 8
    intermediate_dim: int = 2048
    dropout: float = 0.1
    positions: str | None = "sinusoidal"
    learned_length: int = 512
    tie_output: bool = True
    output_bias: bool = False
    scale: bool = True
    embeddings_initializer: Any = None
    embeddings_regularizer: Any = None
    block: Any = None

    @classmethod
    def take(cls, kwargs: dict[str, Any]) -> Self:
        options = super().take(kwargs)
        check_choice("positions", options.positions, (None, *POSITIONS))
        if isinstance(options.block, tuple | list):
            return options.replace(block=tuple(Prototype.of("block", x) for x in options.block))
        return options.replace(block=Prototype.of("block", options.block))

    @property
    def max_positions(self) -> int | None:
        return self.learned_length if self.positions == "learned" else None

    def of_embeddings(self) -> dict[str, Any]:
        return self.only("scale", "embeddings_initializer", "embeddings_regularizer")

    def stack(self, cls: type[SomeStack], index: int, **arguments: Any) -> SomeStack:
        """The model's `index`-th stack. `arguments` win over the options."""
        own = self.of_a_block() | self.only("num_layers", "intermediate_dim", "num_heads")
        own |= self.only("learned_length", "block")
        own["kernel_initializer"] = sibling_initializer(self.kernel_initializer, index)
        return cls(**own | arguments)
