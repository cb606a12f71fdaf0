"""What a logits processor is, for beam search and for sampling alike.

`A` is the number of sentences that are still being written. Like a model's, the `state` of a
processor has a row for each hypothesis, `A * K` in all.
"""

from typing import NamedTuple, Protocol

from keras_transformer.models.protocol import Nest
from keras_transformer.support.common import Tensor


class Hypotheses(NamedTuple):
    """Where the search stands."""

    rows: Tensor  # (A,) the sentences' places in the batch
    ids: Tensor  # (A, K, position + 1), from the start id on
    log_probs: Tensor  # (A, K); minus infinity where a beam is empty
    room: Tensor  # (A, 1) how many more ids the length cap allows, this step's included
    vocabulary: Tensor  # (V,) the ids that are scored, in rising order


class LogitsProcessor(Protocol):
    """Rules out some continuations."""

    def initial_state(self, rows: Tensor) -> Nest:
        """The state of one empty hypothesis for each of `rows`."""

    def rule_out(self, step: Hypotheses, state: Nest) -> Tensor:
        """Minus infinity for what may not follow, else 0: three axes that fit `(A, K, V)`."""

    def advance(self, state: Nest, token_ids: Tensor) -> Nest:
        """The states after `token_ids` `(A * K,)`, given those of their parents."""
