"""Starting the server, where it is safe to, and stopping it."""

import ipaddress
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from keras_transformer.errors import InputError
from keras_transformer.server.access import Keys, allowed_sites
from keras_transformer.server.app import make_app
from keras_transformer.server.clients import WatchedConnection
from keras_transformer.support.progress import notice

_SECONDS_TO_EXIT = 1  # of the time for shutting down


def serve(
    model: Path,
    *,
    name: str,
    host: str,
    port: int,
    batch_size: int,
    api_key_file: Path | None,
    no_auth: bool,
    allow_hosts: Sequence[str],
    shutdown_timeout: int,
) -> None:
    """Serve until SIGTERM or Ctrl-C. Then answer what there is time for, and raise it again."""
    if not re.fullmatch(r"[\w.-]+", name):
        raise InputError(f"The name {name!r} may hold only letters, digits, and _ . -")
    keys, allowed = Keys(api_key_file) if api_key_file else None, allowed_sites(allow_hosts)
    # A port in use is reported before the slow load.
    with bound(host, port, loopback_only=keys is None and not no_auth) as listener:
        app = make_app(
            model, name=name, batch_size=batch_size, keys=keys, host=host, allowed=allowed
        )
        listener.listen(2048)
        address = f"[{host}]" if ":" in host else host
        notice(f"Serving {name} at http://{address}:{listener.getsockname()[1]}/")
        make_server(app, shutdown_timeout).run([listener])


def make_server(app: FastAPI, shutdown_timeout: int) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=WatchedConnection,
        ws="none",
        log_config=None,  # its own would close every log handler in the process
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=shutdown_timeout - _SECONDS_TO_EXIT,
    )
    return uvicorn.Server(config)


@contextmanager
def bound(host: str, port: int, loopback_only: bool) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            address = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
            if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
                raise InputError(
                    f"On {address[0]}, anyone on the network could use the model. Add "
                    "--api-key-file FILE, or --no-auth if something else keeps strangers out."
                )
            listener.bind(address)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
        yield listener
