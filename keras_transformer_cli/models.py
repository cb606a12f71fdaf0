"""Commands that turn one form of a model into another."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from keras_transformer_cli import process
from keras_transformer_cli.options import Model, UsageError


class Format(enum.StrEnum):
    savedmodel = "savedmodel"
    ctranslate2 = "ctranslate2"
    litert = "litert"


class Quantization(enum.StrEnum):
    int8 = "int8"


def export(
    model: Model,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A SavedModel becomes DIR's next version.")
    ],
    format: Annotated[
        Format, typer.Option(help="The engine that will run it.")
    ] = Format.savedmodel,
    quantization: Annotated[
        Quantization | None, typer.Option(help="For CTranslate2 or LiteRT.")
    ] = None,
    max_length: Annotated[
        int | None, typer.Option(min=1, help="The most ids that a LiteRT file reads or writes.")
    ] = None,
    prose: Annotated[
        bool | None,
        typer.Option(
            "--prose/--no-prose",
            help="Whether to split sentences and keep numbers and tags. By default, as trained.",
        ),
    ] = None,
) -> None:
    """Export a model for TF Serving, CTranslate2 or LiteRT, and print where it went."""
    if quantization and format == Format.savedmodel:
        raise UsageError("--quantization needs --format ctranslate2 or litert.")
    if max_length and format != Format.litert:
        raise UsageError("--max-length needs --format litert.")
    if prose is not None and format != Format.savedmodel:
        raise UsageError("--prose and --no-prose need --format savedmodel.")
    from keras_transformer.exporting import saved_model
    from keras_transformer.translation.loading import load_head, load_run

    run = load_run(model)
    if format == Format.ctranslate2:
        from keras_transformer.exporting.ctranslate import export_ctranslate2

        export_ctranslate2(run, out, quantization and quantization.value)
    elif format == Format.litert:
        from keras_transformer.exporting.contents import Head
        from keras_transformer.exporting.export import save_litert

        head = load_head(model) or Head()
        head = head.model_copy(update={"max_length": max_length or head.max_length})
        save_litert(run, out, head, quantization and quantization.value)
    else:
        out = saved_model.add_version(run, out, prose, load_head(model))
    print(out)


def import_(
    checkpoint: Annotated[
        str,
        typer.Argument(metavar="CHECKPOINT", help="A Hugging Face model's name, or its folder."),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write.")],
    prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="A task prefix to put before every input.")
    ] = "",
    revision: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A branch, tag, commit or pull request on the hub."),
    ] = None,
) -> None:
    """Turn a T5, Flan-T5 or Marian (OPUS-MT) checkpoint into a run folder."""
    from keras_transformer.training.importing import import_checkpoint

    import_checkpoint(checkpoint, out, prefix=process.argument_text(prefix), revision=revision)
    print(out)
