"""Notices and progress bars. Both go to standard error."""

import sys
from typing import Any

from tqdm import tqdm


def notice(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


def bar(description: str, *, unit: str, **options: Any) -> tqdm:
    """A bar with the time left. Quick work shows none, and a log file gets a line now and then."""
    pause = 0.5 if sys.stderr.isatty() else 15
    return tqdm(
        desc=description, unit=f" {unit}", leave=False, delay=pause, mininterval=pause, **options
    )
