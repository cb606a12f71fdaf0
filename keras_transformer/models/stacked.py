"""Hands a model's options to its `Encoder`, its `Decoder` and its embeddings."""

from typing import Any, TypeVar

from keras_transformer.layers.kernels.linear import sibling_initializer
from keras_transformer.layers.options import BlockOptions
from keras_transformer.layers.stacks import Stack
from keras_transformer.models.token_model import TokenModel

SomeStack = TypeVar("SomeStack", bound=Stack)


class MadeOfStacks(TokenModel):
    def _keep(self, options: BlockOptions) -> None:
        """Each option becomes an attribute, as the constructor's other arguments are."""
        self.options = options
        for name, value in vars(options).items():
            setattr(self, name, value)

    def _stack(self, cls: type[SomeStack], name: str, depth: int, index: int = 0) -> SomeStack:
        initializer = sibling_initializer(self.options.kernel_initializer, index)
        return cls(
            depth,
            self.intermediate_dim,
            self.num_heads,
            learned_length=self.learned_length,
            count_padding=self.count_padding,
            **vars(self.options.replace(kernel_initializer=initializer)),
            **self.part(name),
        )

    def _table_options(self) -> dict[str, Any]:
        return {
            "scale": self.scale,
            "embeddings_initializer": self.embeddings_initializer,
            "embeddings_regularizer": self.embeddings_regularizer,
        }
