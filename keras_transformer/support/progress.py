"""Notices and progress bars. Both go to standard error."""

import sys
from typing import Any

from tqdm import tqdm


def notice(text: str) -> None:
    if sys.stderr.isatty():
        tqdm.write(text, file=sys.stderr)  # above any bar
    else:
        print(text, file=sys.stderr)


def bar(description: str, *, unit: str, **options: Any) -> tqdm:
    """A bar with the time left. Quick work shows none, and a log file gets a line now and then."""
    kind, pause = (tqdm, 0.5) if sys.stderr.isatty() else (_LoggedBar, 20)
    options |= {"delay": pause, "mininterval": pause, "maxinterval": 3 * pause, "miniters": 1}
    return kind(desc=description, unit=f" {unit}", leave=False, **options)


class _LoggedBar(tqdm):
    """Whole lines, since a file cannot redraw one."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=sys.stderr)
        return False
