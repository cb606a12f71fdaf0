"""The entry point: the list of commands, and what becomes of a user's mistake."""

import errno
import functools
import sys
from importlib import metadata
from typing import Annotated, Any

import typer

from keras_transformer_cli import evaluate, models, plot, process, serve, train, translate
from keras_transformer_cli.options import UsageError

_MISTAKE, _TRY_AGAIN = 2, 75  # exit statuses; 75 is EX_TEMPFAIL in sysexits.h

# What to install, by the module that an optional feature failed to import.
_EXTRAS = {
    "ai_edge_litert": "litert",
    "ctranslate2": "ctranslate2",
    "fastapi": "serve",
    "uvicorn": "serve",
    "prometheus_client": "serve",
    "huggingface_hub": "pretrained",
    "safetensors": "pretrained",
}


class _Command(typer.core.TyperCommand):
    """Of a flag that is given twice, only the last would count, and a file would go unread."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        for flag in given:
            is_path = flag.metavar in ("FILE", "DIR", "MODEL")
            if is_path and not flag.multiple and given.count(flag) > 1:
                raise UsageError(f"{flag.opts[0]} is given more than once, but takes only one.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Train, run and serve Transformer translators.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
command = functools.partial(app.command, cls=_Command)
command()(train.train)
command()(translate.translate)
command()(evaluate.evaluate)
command()(evaluate.score)
command()(models.export)
command()(plot.plot)
command()(serve.serve)
command("import")(models.import_)


def _print_version(wanted: bool) -> None:
    if wanted:
        print("keras-transformer", metadata.version("keras-transformer-nmt"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    process.prepare()
    try:
        app(prog_name="keras-transformer")
    except Exception as error:
        if (message := _mistake(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(_TRY_AGAIN if _is_temporary(error) else _MISTAKE)


def _is_temporary(error: Exception) -> bool:
    library = sys.modules.get("keras_transformer.errors")
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or bool(library and isinstance(error, library.TemporaryError))


def _mistake(error: Exception) -> str | None:
    """What to tell the user, unless the fault is this program's own."""
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        command = f'pip install ".[{_EXTRAS[error.name]}]"'
        return f"This needs {error.name}. In the project's folder, run: {command}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    library = sys.modules.get("keras_transformer.errors")  # importing it would start Keras
    is_mistake = isinstance(error, UsageError) or (
        library and isinstance(error, library.InputError)
    )
    return str(error) if is_mistake else None
