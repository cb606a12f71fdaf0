"""The README, the manual and the examples, by path: today's, and those of release 0.1.0."""

import re
import tarfile

from tests.helpers import ROOT

_PATTERNS = ("README.md", "saved_models/*/README.md", "docs/*.md", "examples/*.py")

TODAY = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in _PATTERNS
    for path in sorted(ROOT.glob(pattern))
}
# Made by `git archive`, from that release's commit.
with tarfile.open(ROOT / "tests" / "formats" / "manual.tar.xz") as archive:
    RELEASED = {m.name: archive.extractfile(m).read().decode() for m in archive if m.isfile()}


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
