"""`plot`."""

import enum
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from keras_transformer_cli import process
from keras_transformer_cli.options import Model, UsageError


class Subject(enum.StrEnum):
    cross = "cross"
    encoder = "encoder"
    decoder = "decoder"
    positions = "positions"
    schedule = "schedule"
    history = "history"


def plot(
    model: Model,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A new .png, .svg or (for attention) .html.")
    ],
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The sentence to translate.")
    ] = None,
    show: Annotated[
        Subject, typer.Option(help="A kind of attention, which needs TEXT, or another picture.")
    ] = Subject.cross,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Draw what attention looks at, or a run's positions, learning rate or curves."""
    suffix, is_attention = out.suffix.lower(), show in ("cross", "encoder", "decoder")
    suffixes = [".png", ".svg", *[".html"] * is_attention]
    if suffix not in suffixes:
        raise UsageError(f"--out must end in one of {', '.join(suffixes)}, but is {out}.")
    if is_attention != (text is not None):
        raise UsageError(f"--show {show} {'needs a' if is_attention else 'takes no'} TEXT.")
    if out.exists() and not force:
        raise UsageError(f"{out} already exists. Name a new file, or add --force.")
    from keras_transformer.support.files import atomic_file

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one message has named the font
        if text is None:
            picture = _run_picture(model, show)
        else:
            picture = _attention_picture(
                model, process.argument_text(text), show, suffix == ".html"
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(out) as draft:
            if isinstance(picture, str):
                draft.write_text(picture, encoding="utf-8")
            else:
                picture.savefig(draft, dpi=110)


def _attention_picture(model: Path, text: str, kind: str, as_page: bool) -> Any:
    from keras_transformer import plots
    from keras_transformer.plots import from_run
    from keras_transformer.translation.loading import load_decoder

    translation, maps = from_run.attention_maps(load_decoder(model), text)
    if kind not in maps:
        raise UsageError(f"This model has no {kind} attention, only {', '.join(maps)}.")
    print(translation)
    if as_page:
        texts = {"Sentence": text, "Translation": translation}
        return plots.attention_page({kind: maps[kind]} | maps, texts)
    return plots.plot_attention(*maps[kind], title=f"{kind.capitalize()} attention")


def _run_picture(model: Path, subject: Subject) -> Any:
    import numpy as np

    from keras_transformer import plots, runs
    from keras_transformer.plots import from_run
    from keras_transformer.translation.loading import load_decoder

    if subject == Subject.positions:
        return plots.plot_positional_encoding(from_run.positional_encoding(load_decoder(model)))
    if subject == Subject.history:
        return plots.plot_history(runs.RunFolder(model).read_history())
    config = runs.RunFolder(model).read_trained_config()
    schedule = config.parsed_settings().schedule(config.total_steps)
    return plots.plot_schedule(np.asarray(schedule(np.arange(config.total_steps))))
