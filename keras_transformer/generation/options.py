"""The options of a search, from which signatures, warm-up requests and flags derive.

The command line reads this file before it imports Keras, so it imports only Python's own modules.
"""

import dataclasses
from typing import Any


def _option(default: Any, text: str, within: tuple[float, float] | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "range": within})


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """What a request may choose. A field's metadata holds its help and the range that is served."""

    beam_size: int = _option(4, "Hypotheses to keep; 1 is greedy.", (1, 64))
    length_penalty: float = _option(0.6, "More favours longer translations.", (0, 5))
    max_length: int = _option(0, "The most pieces to write; 0 for the default.", (0, 2048))
    prefix: str = _option("", "What the translation must start with.")
    shortlist: bool = _option(False, "Score likely pieces only: faster, but a result may change.")


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    """What a request for a sample may choose."""

    max_length: int = _option(0, "The most pieces to write; 0 for the default.", (0, 2048))
    temperature: float = _option(1.0, "Divides the logits; 0 takes the likeliest.", (0, 100))
    top_k: int = _option(0, "Draw from this many likeliest pieces; 0 for all.", (0, 2**31 - 1))
    top_p: float = _option(1.0, "Of those, from the fewest that hold this share.", (1e-6, 1))
    seed: int = _option(0, "Fixes the sample of a text.", (2 - 2**31, 2**31 - 2))


@dataclasses.dataclass(frozen=True)
class ContinuingOptions(SamplingOptions):
    """What a request to a language model may choose besides."""

    repetition_penalty: float = _option(1.0, "Over 1, pieces repeat less.", (0.01, 100))
    no_repeat_ngram_size: int = _option(0, "No run of so many pieces repeats; 0 for any.", (0, 64))
    stop: str = _option("", "The text ends before this; empty for none.")
