"""The routes."""

import asyncio
import re
import time
import traceback
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from keras_transformer.errors import InputError
from keras_transformer.exporting.signatures import INPUTS
from keras_transformer.server import protocol, sentences
from keras_transformer.server.access import Keys, OwnSiteOnly, Site
from keras_transformer.server.admission import Admission
from keras_transformer.server.batching import Batcher
from keras_transformer.server.clients import read_body, while_connected
from keras_transformer.server.metrics import Metrics
from keras_transformer.server.protocol import Refusal
from keras_transformer.server.versions import Version, Versions
from keras_transformer.support.progress import notice

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'"
)
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "5"},
}

Token = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Error(BaseModel):
    error: str


def make_app(
    model: Path,
    *,
    name: str = "translator",
    batch_size: int = 32,
    keys: Keys | None = None,
    host: str = "localhost",
    allowed: Iterable[Site] = (),
) -> FastAPI:
    served_name, versions, metrics = name, Versions(model), Metrics()
    batcher = Batcher(batch_size, metrics.batch_sizes.observe)
    admission = Admission(batcher)
    metrics.watch("queued_texts", "Texts or sentences waiting.", lambda: batcher.queued)
    metrics.watch("admitted_cost", "The cost of the requests in progress.", lambda: admission.total)
    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watch = asyncio.create_task(versions.watch())
        yield
        watch.cancel()
        await asyncio.sleep(0.1)  # for the requests that ran out of time to say so

    app = FastAPI(
        title="keras-transformer",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own documentation pages load scripts from other hosts
        redoc_url=None,
        responses={"default": {"model": Error, "description": "A refusal or a failure"}},
        exception_handlers={Refusal: _error, HTTPException: _error},
    )
    # Only the origins that the second lets through reach the first.
    app.add_middleware(
        CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"]
    )
    app.add_middleware(OwnSiteOnly, host=host, allowed=set(allowed))

    def find(request: Request) -> Version:
        found, asked = versions.current, request.path_params
        if asked["name"] != served_name or asked.get("version") not in (None, str(found.number)):
            raise Refusal(404, f"This server has only {served_name}, version {found.number}.")
        return found

    def require_key(token: Token) -> None:
        if keys is not None and (token is None or token.credentials not in keys):
            raise Refusal(401, 'This server needs a valid key, as "Authorization: Bearer KEY".')

    async def predict(request: Request, token: Token) -> Response:
        started = time.perf_counter()
        try:
            require_key(token)
            found = find(request)
            body = await read_body(request)
            signature, rows, by_row = protocol.parse_request(body, found.signature_defs)
            work = admission.answer(found.runner, signature, rows)
            results = await while_connected(request, work)
            response: Response = JSONResponse(protocol.format_answer(results, by_row))
            metrics.seconds.observe(time.perf_counter() - started)
        except asyncio.CancelledError:  # by uvicorn, when the time for shutting down is over
            response = await _error(request, Refusal(503, "The server is shutting down."))
        except Exception as error:
            response = await _error(request, error)
        metrics.requests.labels(response.status_code).inc()
        return response

    async def metadata(request: Request) -> dict[str, Any]:
        found = find(request)
        return {
            "model_spec": {"name": served_name, "signature_name": "", "version": str(found.number)},
            "metadata": {"signature_def": {"signature_def": found.signature_defs}},
        }

    async def status(request: Request) -> dict[str, Any]:
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return {"model_version_status": [{"version": str(find(request).number), **state}]}

    forms = [form for name in INPUTS for form in protocol.request_models(name).values()]
    for path in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
        app.post(f"{path}:predict", openapi_extra=_parameters(path) | _takes(forms))(predict)
        app.get(f"{path}/metadata", openapi_extra=_parameters(path))(metadata)
        app.get(path, openapi_extra=_parameters(path))(status)
    app.get("/metrics", response_class=Response)(metrics.report)

    @app.post("/sentences", openapi_extra=_takes([sentences.Whole]))
    async def split(request: Request, token: Token) -> sentences.Split:
        require_key(token)
        whole = protocol.validated(sentences.Whole, protocol.parse_json(await read_body(request)))
        return await asyncio.to_thread(sentences.split, whole.text, versions.current.runner.prose)

    @app.get("/labels")
    async def labels() -> list[str]:
        return list(versions.current.labels)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "model": served_name, "version": versions.current.number}

    @app.get("/", response_class=HTMLResponse)
    async def index() -> Response:
        about = f'data-model="{served_name}" data-kind="{versions.current.kind}"'
        text = page.replace("data-about", about + " data-needs-key" * (keys is not None), 1)
        return HTMLResponse(text, headers={"Content-Security-Policy": _PAGE_POLICY})

    bodies: list[type[BaseModel]] = [*forms, sentences.Whole]
    _, schemas = models_json_schema(
        [(body, "validation") for body in bodies], ref_template="#/components/schemas/{model}"
    )
    app.openapi()["components"]["schemas"] |= schemas["$defs"]
    return app


def _parameters(path: str) -> dict[str, Any]:
    """As an argument, `version` would become a query parameter of the path that lacks it."""
    about = {"in": "path", "required": True, "schema": {"type": "string"}}
    return {"parameters": [{"name": name} | about for name in re.findall(r"{(\w+)}", path)]}


def _takes(models: list[type[BaseModel]]) -> dict[str, Any]:
    """FastAPI would read a body only as `application/json`, which curl does not send by default."""
    schema = {"anyOf": [{"$ref": f"#/components/schemas/{model.__name__}"} for model in models]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, Refusal | InputError):
        status = error.status if isinstance(error, Refusal) else 400
        return JSONResponse({"error": str(error)}, status, _HEADERS.get(status))
    # The error's own message may quote a user's text, so the log gets only its type and place.
    frames = "".join(traceback.format_tb(error.__traceback__))
    notice(f"A request failed with {type(error).__name__}, at:\n{frames}")
    return JSONResponse({"error": "The server failed; its log says where."}, 500)
