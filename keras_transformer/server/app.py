"""The routes, and running them."""

import asyncio
import re
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from keras_transformer.errors import InputError
from keras_transformer.progress import notice
from keras_transformer.server import protocol
from keras_transformer.server.batching import Batcher
from keras_transformer.server.openapi import PREDICT_BODY, REFUSALS
from keras_transformer.server.protocol import Refusal
from keras_transformer.server.versions import Version, Versions

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:"
)


def serve(model: Path, *, name: str, host: str, port: int, batch_size: int) -> None:
    """Serve until SIGTERM or Ctrl-C, and then answer the requests that were accepted."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))  # a port in use is reported before the slow load
        except OSError as error:
            raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
        app = make_app(model, name=name, batch_size=batch_size)
        listener.listen(2048)
        address = f"[{host}]" if ":" in host else host
        notice(f"Serving {name} at http://{address}:{listener.getsockname()[1]}/")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def make_app(model: Path, *, name: str = "translator", batch_size: int = 32) -> FastAPI:
    if not re.fullmatch(r"[\w.-]+", name):
        raise InputError(f"The name {name!r} may hold only letters, digits, and _ . -")
    served_name, versions = name, Versions(model)
    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")

    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    requests = prometheus.Counter(
        "predict_requests", "Requests, by status.", ["status"], registry=registry
    )
    latency = prometheus.Histogram(
        "predict_seconds", "Time to a successful answer.", registry=registry
    )
    sizes = prometheus.Histogram(
        "batch_texts", "Texts in a batch.", buckets=[1, 2, 4, 8, 16, 32, 64], registry=registry
    )
    batcher = Batcher(batch_size, sizes.observe)
    prometheus.Gauge("queued_texts", "Texts waiting.", registry=registry).set_function(
        lambda: batcher.queued
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watch = asyncio.create_task(versions.watch())
        yield
        watch.cancel()
        batcher.close()

    # FastAPI's own documentation pages load scripts from other hosts.
    app = FastAPI(
        title="keras-transformer",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=REFUSALS,
    )

    @app.exception_handler(Refusal)
    async def refuse(request: Request, error: Refusal) -> Response:
        return JSONResponse({"error": str(error)}, error.status)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": "The server failed; its log has the cause."}, 500)

    def find(name: str, version: str | None) -> Version:
        if name != served_name or version not in (None, str(versions.current.number)):
            raise Refusal(
                404, f"This server has only {served_name}, version {versions.current.number}."
            )
        return versions.current

    async def predict(request: Request, name: str, version: str | None = None) -> Response:
        started = time.perf_counter()
        try:
            translator = find(name, version).translator
            signature, rows, by_row = protocol.parse_request(await _body(request))
            plan = await asyncio.to_thread(translator.plan, signature, rows)
            results = plan.assemble(await batcher.run(translator, signature, plan.rows, len(rows)))
        except (Refusal, InputError) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(400, str(error))
            requests.labels(refusal.status).inc()
            return await refuse(request, refusal)
        requests.labels(200).inc()
        latency.observe(time.perf_counter() - started)
        return JSONResponse(protocol.format_answer(results, by_row))

    async def metadata(name: str, version: str | None = None) -> dict[str, Any]:
        found = find(name, version)
        return {
            "model_spec": {"name": name, "signature_name": "", "version": str(found.number)},
            "metadata": {"signature_def": {"signature_def": found.signature_defs}},
        }

    async def status(name: str, version: str | None = None) -> dict[str, Any]:
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return {"model_version_status": [{"version": str(find(name, version).number), **state}]}

    for path in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
        app.post(f"{path}:predict", openapi_extra=PREDICT_BODY)(predict)
        app.get(f"{path}/metadata")(metadata)
        app.get(path)(status)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "model": served_name, "version": versions.current.number}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(
            prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    @app.get("/", response_class=HTMLResponse)
    async def index() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


async def _body(request: Request) -> bytes:
    """Read no further than the limit, whether or not the client says how much is coming."""
    too_large = Refusal(413, f"The body is over the limit of {protocol.MAX_BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > protocol.MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > protocol.MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise Refusal(400, "The body ended early.") from None
    return bytes(body)
