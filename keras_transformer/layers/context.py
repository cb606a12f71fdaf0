"""All that a forward pass knows of its tokens, apart from their vectors."""

import dataclasses
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from keras_transformer.layers.keras_support import own_call
from keras_transformer.layers.layout import Layout
from keras_transformer.layers.masks import (
    Pattern,
    count_from,
    count_positions,
    from_first_real,
    leading_pads,
)
from keras_transformer.support.common import Tensor

KeysAndValues = tuple[Tensor, Tensor]  # each (B, key/value heads, S, d)


class Memory(NamedTuple):
    """The vectors that attention makes its keys and its values of, with a row for each token."""

    keys: Tensor
    values: Tensor
    layout: Layout


@dataclasses.dataclass(frozen=True)
class Context:
    """It is built and checked once, where a call enters, and handed down to every `forward`.

    Attributes:
        layout: Where each row of `x` stands among the `(B, T)` places of the batch.
        pattern: Who may see whom: the masks, segments and positions.
        training: As in Keras.
        step: With a KV cache, a `Step`: where the new tokens stand.
        cross: The context for attention to the encoder's output, if there is one.
        memory: In that context, the encoder's output; or, with a cache, its keys and values.
    """

    layout: Layout
    pattern: Pattern
    training: bool | None = None
    step: Any = None
    cross: Any = None
    memory: Any = None

    def attend(self, attention: keras.Layer, x: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        """Run an attention: its `forward`, or its `call` if that is what computes it."""
        if own_call.is_needed(attention, self):
            return own_call.as_attention(attention, x, self), cache
        with own_call.scope_of(attention):
            return attention.forward(x, self, cache)

    def run(self, block: keras.Layer, x: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        """Run a block, in the same way."""
        if own_call.is_needed(block, self):
            return own_call.as_block(block, x, self), cache
        with own_call.scope_of(block):
            return block.forward(x, self, cache)

    def apply(self, layer: keras.Layer, x: Tensor) -> Tensor:
        """Any other layer, on `(N, D)`. One that reads other tokens is given `(B, T, D)`."""
        return own_call.on_rows(layer, x, self)

    def positions(self, count_padding: bool = False) -> Tensor:
        """Each token's, `(B or 1, T)`."""
        tokens = self.pattern.queries
        if tokens.positions is not None:
            return tokens.positions
        if self.step is not None:
            return count_from(self.step.position, self.layout.length)
        tokens = tokens._replace(mask=None) if count_padding else tokens
        return count_positions(tokens, self.layout.length)

    def rotary_positions(self) -> tuple[Tensor, Tensor]:
        """The queries' and the keys'. Counting from the first real key keeps the angles exact."""
        pattern = self.pattern
        if self.step is not None:
            return (self.positions(),) * 2
        if pattern.keys.positions is not None:
            return (from_first_real(pattern.keys),) * 2
        queries = count_from(pattern.first, self.layout.length)
        keys = count_from(None, (self.memory or self).layout.length)
        if pattern.keys.mask is None:
            return queries, keys
        pads = ops.expand_dims(leading_pads(pattern.keys.mask), 1)
        return queries - pads, keys - pads

    def without_positions(self) -> Self:
        """For the blocks, once the positions have been added to their inputs."""
        tokens = self.pattern.queries._replace(positions=None)
        return dataclasses.replace(self, pattern=self.pattern._replace(queries=tokens, keys=tokens))

    def of_block(self, index: int) -> Self:
        """With a cache, each block has its own keys and values of the encoder's output."""
        if self.cross is None or self.step is None:
            return self
        cross = dataclasses.replace(self.cross, memory=self.cross.memory[index])
        return dataclasses.replace(self, cross=cross)
