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
