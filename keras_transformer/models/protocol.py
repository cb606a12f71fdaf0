"""What decoding asks of a model. Any object with these members will do; none need inherit.

A model keeps nothing about a request on `self`. What it must remember travels in `memory`, which
has a row for each sentence, and in `state`, which has a row for each hypothesis.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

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


class Live(NamedTuple):
    """Which `N` of the `B * K` beams hold a hypothesis."""

    beams: Tensor  # (N,) their places among all `B * K`, in rising order
    rows: Tensor  # (B, K) each beam's place among the `N`; any place for an empty beam


@runtime_checkable
class SkipsEmptyBeams(Protocol):
    """Optional for a `Searchable`: the search then calls this in place of `decode_step`."""

    def decode_live(
        self, token_ids: Tensor, position: Tensor, memory: Nest, state: Nest, live: Live, /
    ) -> tuple[Tensor, Nest]:
        """The logits `(N, V)` that follow `token_ids` `(N,)`. The states have `N` rows too."""


@runtime_checkable
class HasMaxPositions(Protocol):
    """Optional: no output is longer than the positions that the model can tell apart."""

    max_positions: int | None


@runtime_checkable
class HasMaxSourceLength(Protocol):
    """Optional: the longest source, where that is not `max_positions`."""

    max_source_length: int | None


@runtime_checkable
class HasVocabulary(Protocol):
    """Optional: lets decoding refuse an input's id that the model lacks."""

    vocabulary_size: int | None


@runtime_checkable
class HasSourceDim(Protocol):
    """Optional: tells features from ids. Without it, rows of whole numbers are ids."""

    source_dim: int | None  # the width of the features, or None for ids


def output_weights(model: object, ids: Tensor | None = None) -> OutputWeights:
    return model.output_weights(ids) if isinstance(model, HasOutputWeights) else ()


def max_positions(model: object) -> int | None:
    return model.max_positions if isinstance(model, HasMaxPositions) else None


def max_source_length(model: object) -> int | None:
    if isinstance(model, HasMaxSourceLength):
        return model.max_source_length
    return max_positions(model)
