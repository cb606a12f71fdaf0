"""`serve`."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from keras_transformer_cli import process
from keras_transformer_cli.options import Model, UsageError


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
    api_key_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keys, one a line. Running the model then needs one."),
    ] = None,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Listen beyond loopback with no key.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also answer to this name, and to its web pages."),
    ] = None,
    shutdown_timeout: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="From SIGTERM to the exit, at most.")
    ] = 25,
) -> None:
    """Serve a model with TF Serving's REST protocol, and a page to try it on."""
    if api_key_file and no_auth:
        raise UsageError("Give --api-key-file or --no-auth, not both.")
    process.tune_for_translating()
    from keras_transformer.server import running

    # uvicorn finishes what it can, and then raises the signal again. A normal exit would wait for
    # the batches that are still running.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
    running.serve(
        model,
        name=name,
        host=host,
        port=port,
        batch_size=batch_size,
        api_key_file=api_key_file,
        no_auth=no_auth,
        allow_hosts=allow_host or [],
        shutdown_timeout=shutdown_timeout,
    )
