"""What decoding asks of a model. Any object with these members will do; none need inherit.

A model keeps nothing about a request on `self`. What it must remember travels in `memory`, which
has a row for each sentence, and in `state`, which has a row for each hypothesis.

A model may also declare limits, as the attributes that `Decodable` lists.
"""

from typing import Any, Protocol, runtime_checkable

from keras_transformer.layers.kernels.real_tokens import Live as Live
from keras_transformer.layers.output import OutputWeights as OutputWeights
from keras_transformer.support.common import Tensor

Nest = Any  # tensors in lists, tuples and dicts, each with the batch on axis 0


@runtime_checkable
class Searchable(Protocol):
    """A model that reads a source, and then writes a token at a time."""

    pad_id: int
    start_id: int
    end_id: int

    def encode(self, source: Tensor, /) -> Nest:
        """All that decoding needs to know of `(B, S)` padded ids, or of a batch of features."""

    def initial_state(self, memory: Nest, beam_size: Tensor, /) -> Nest:
        """The state before any token, for `beam_size` hypotheses of each sentence.

        An axis that starts with size 0 may grow from step to step.
        """

    def decode_step(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest, /
    ) -> tuple[Tensor, Nest]:
        """The logits `(B, K, V)` that follow `token_ids` `(B, K)`, and the next state."""


@runtime_checkable
class Continuable(Protocol):
    """A language model, which continues a prompt. It need not have any special id."""

    pad_id: int | None
    end_id: int | None

    def empty_cache(self, batch_size: Tensor, length: Tensor, /) -> Nest:
        """A cache for `length` tokens, which keeps its shapes."""

    def next_logits(self, ids: Tensor, position: Tensor, cache: Nest, /) -> tuple[Tensor, Nest]:
        """The logits `(B, V)` that follow the last of `ids` `(B, T)`, and the next cache.

        `position` `(B,)` is the first id's. An id at a negative position is padding.
        """


@runtime_checkable
class HasFixedState(Protocol):
    """Optional for a `Searchable`: lets `generate` compile its loop."""

    def fixed_state(self, memory: Nest, length: Tensor, /) -> Nest:
        """As `initial_state(memory, 1)`, in shapes that stay the same for `length` steps."""


@runtime_checkable
class HasOutputWeights(Protocol):
    """Optional: lets decoding prepare the output matrix once, or score some of its ids only.

    The model's step is then given the result, as its keyword argument `output_weights`.
    """

    def output_weights(self, ids: Tensor | None = None, /) -> OutputWeights:
        """The weights that turn the decoder's output into the logits of `ids`, or of every id.

        They are `()` where the model does not end in such a product.
        """


@runtime_checkable
class SkipsEmptyBeams(Protocol):
    """Optional for a `Searchable`: the search then calls this in place of `decode_step`."""

    def decode_live(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest, live: Live, /
    ) -> tuple[Tensor, Nest]:
        """The logits `(N, V)` that follow `token_ids` `(N,)`. The states have `N` rows too."""
