"""The options of a block, declared once for the blocks, the stacks and the models."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar

from keras_transformer.layers.feed_forward import plain_activation
from keras_transformer.layers.keras_support.prototypes import Prototype

Function = TypeVar("Function", bound=Callable[..., None])


@dataclasses.dataclass(frozen=True)
class BlockOptions:
    """`EncoderBlock` explains each."""

    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation: str | Callable[..., Any] = "relu"
    normalization: str = "layer"
    normalize_first: bool = False
    layer_norm_epsilon: float = 1e-5
    positions: str | None = None
    rotary_base: float = 10_000.0
    rotary_scaling: Any = None
    sliding_window: int | None = None
    key_dim: int | None = None
    num_key_value_heads: int | None = None
    use_bias: bool = True
    kernel_initializer: Any = "glorot_uniform"
    kernel_regularizer: Any = None
    attention: Any = None
    feed_forward: Any = None

    @classmethod
    def take(cls, kwargs: dict[str, Any]) -> Self:
        """Remove the options from a constructor's `kwargs`, which then hold Keras's alone."""
        names = [field.name for field in dataclasses.fields(cls)]
        options = cls(**{name: kwargs.pop(name) for name in names if name in kwargs})
        return options.replace(
            activation=plain_activation(options.activation),
            attention=Prototype.of("attention", options.attention),
            feed_forward=Prototype.of("feed_forward", options.feed_forward),
        )

    @classmethod
    def in_signature(cls, init: Function) -> Function:
        """Show the options that `**kwargs` takes, for `help`, for configs and for the settings."""
        signature = inspect.signature(init)
        *own, rest = signature.parameters.values()
        options = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(cls).parameters.values()
        ]
        init.__signature__ = signature.replace(parameters=[*own, *options, rest])  # type: ignore[attr-defined]
        return init

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def only(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def of_a_block(self) -> dict[str, Any]:
        return self.only(*(field.name for field in dataclasses.fields(BlockOptions)))
