"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A run folder, a SavedModel, or a folder of numbered versions."
    ),
]
RunFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A run folder, as `train` or `import` writes.")
]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of the text files.")]
BeamSize = Annotated[int, typer.Option(min=1, metavar="N", help="Hypotheses to keep; 1 is greedy.")]
LengthPenalty = Annotated[
    float, typer.Option(metavar="ALPHA", help="From 0 to 5. More favours longer translations.")
]
Shortlist = Annotated[
    bool,
    typer.Option("--shortlist", help="Score likely pieces only: faster, but a result may change."),
]


class UsageError(ValueError):
    """Options that do not go together."""
