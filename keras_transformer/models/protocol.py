"""What decoding asks of a model. Any object with these members will do; none need inherit.

A model keeps nothing about a request on `self`. What it must remember travels in `memory`, which
has a row for each sentence, and in `state`, which has a row for each hypothesis.
"""

from typing import Any, Protocol, runtime_checkable

from keras_transformer._common import Tensor

Nest = Any  # tensors in lists, tuples and dicts, each with the batch on axis 0
OutputWeights = tuple[Tensor, ...]  # a (D, V) kernel and perhaps a (V,) bias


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
class HasOutputWeights(Protocol):
    """Optional: lets decoding prepare the output matrix once, or score some of its ids only.

    The model's step is then given the result, as its keyword argument `output_weights`.
    """

    def output_weights(self, ids: Tensor | None = None, /) -> OutputWeights:
        """The weights that turn the decoder's output into the logits of `ids`, or of every id."""


@runtime_checkable
class HasMaxPositions(Protocol):
    """Optional: no output is longer than the positions that the model can tell apart."""

    max_positions: int | None


def max_positions(model: object) -> int | None:
    return model.max_positions if isinstance(model, HasMaxPositions) else None
