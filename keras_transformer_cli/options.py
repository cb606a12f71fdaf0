"""Arguments that several commands take."""

import dataclasses
import runpy
from pathlib import Path
from typing import Annotated, Any

import typer

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A run folder, a SavedModel, or a folder of numbered versions."
    ),
]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of the text files.")]

# Importing this file through its package would import Keras, and `--help` would take seconds.
_SEARCH_OPTIONS = Path(__file__).parents[1] / "keras_transformer" / "generation" / "options.py"
SEARCH_DEFAULTS = runpy.run_path(str(_SEARCH_OPTIONS))["SearchOptions"]()


def _search_flag(name: str, metavar: str | None = None) -> Any:
    about = {field.name: field.metadata for field in dataclasses.fields(SEARCH_DEFAULTS)}[name]
    within = " From {} to {}.".format(*about["range"]) if about["range"] else ""
    return typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=about["help"] + within)


BeamSize = Annotated[int, _search_flag("beam_size", "N")]
LengthPenalty = Annotated[float, _search_flag("length_penalty", "ALPHA")]
Shortlist = Annotated[bool, _search_flag("shortlist")]


class UsageError(ValueError):
    """Options that do not go together."""
