"""`serve`."""

import signal
import sys
from typing import Annotated

import typer

from keras_transformer_cli import process
from keras_transformer_cli.options import Model


def serve(
    model: Model,
    name: Annotated[str, typer.Option(help="The model's name in the URL.")] = "translator",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8501,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    batch_size: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most texts in a batch; 1 merges none.")
    ] = 32,
) -> None:
    """Serve a model with TF Serving's REST protocol, and a page to try it on."""
    process.tune_for_translating()
    from keras_transformer.server import app

    # uvicorn finishes its work and then raises the signal again. That is a clean exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    app.serve(model, name=name, host=host, port=port, batch_size=batch_size)
