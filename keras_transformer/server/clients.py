"""Clients that send too much, stall, or hang up."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.h11_impl import H11Protocol

from keras_transformer.server.protocol import MAX_BODY_BYTES, Refusal

TIMEOUT_SECONDS = 30.0  # for a request's headers, for its body, and for reading its answer
GONE = 499  # nginx's status for a client that hung up; only /metrics ever shows it

T = TypeVar("T")


async def read_body(request: Request) -> bytes:
    """Read no further than the limit. Starlette's own limit does not answer in JSON."""
    too_large = Refusal(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except ClientDisconnect:
        raise Refusal(GONE, "The body ended early.") from None
    except TimeoutError:
        raise Refusal(408, f"The body took over {TIMEOUT_SECONDS:.0f} seconds.") from None
    return bytes(body)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Do `work` for a request whose body has been read, and cancel it if the client hangs up."""
    task, hang_up = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, hang_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
        unfinished = task.cancel()
    if unfinished:
        raise Refusal(GONE, "The client hung up.")
    return task.result()


class WatchedConnection(H11Protocol):
    """uvicorn waits for ever on a client that does not finish its headers, or does not read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.create_task(self._end_when_stalled())

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    async def _end_when_stalled(self) -> None:
        """Stalled is when the client's turn has lasted from one look to the next."""
        while True:
            request, was_its_turn = self.cycle, self._is_its_turn()
            await asyncio.sleep(TIMEOUT_SECONDS / 2)
            if was_its_turn and self.cycle is request and self._is_its_turn():
                return self.transport.abort()

    def _is_its_turn(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused
