"""The README, the manual and the examples, by path: today's, and each release's."""

import re

from tests.formats import archives
from tests.helpers import ROOT

_PATTERNS = ("README.md", "saved_models/*/README.md", "docs/*.md", "examples/*.py")

TODAY = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in _PATTERNS
    for path in sorted(ROOT.glob(pattern))
}
RELEASED = {release: archives.read_manual(release) for release in archives.RELEASES}


def snippets(page):
    """A `(language, code)` for each fenced block."""
    return re.findall(r"(?s)```(\w+)\n(.*?)```", page)


def shown_words(files):
    """The names and flags that stand in the examples, or in the pages as code."""
    code = [
        text if path.endswith(".py") else " ".join(re.findall(r"(?s)```.*?```|`.*?`", text))
        for path, text in files.items()
    ]
    return set(re.findall(r"--[\w-]+|\w+", " ".join(code)))
