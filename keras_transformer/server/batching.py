"""Sharing the cores between requests: fair turns, and merging small requests into batches."""

import asyncio
import dataclasses
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from keras_transformer.translation.batches import Row, batches_by_cost, cores
from keras_transformer.translation.runner import Runner

SMALL_REQUEST = 2500  # in cost: a short paragraph
_BUDGET_A_ROW = 512  # a batch cannot be interrupted, so it is kept to about a second
_LONGEST_WAIT = 0.05  # seconds


class _Kind(NamedTuple):
    """Requests share a batch only if these are equal."""

    runner: Runner
    signature: str
    is_small: bool
    options: tuple[Any, ...]  # those that slow a whole batch


@dataclasses.dataclass(eq=False)
class _Request:
    kind: _Kind
    rows: list[Row]
    costs: list[int]
    batches: deque[list[int]]  # the indices of the rows that have yet to start
    clock: float  # the batcher's at its arrival, plus the cost of what it has started since
    answer: asyncio.Future[None] = dataclasses.field(default_factory=asyncio.Future)
    results: dict[int, Row] = dataclasses.field(default_factory=dict)

    def due(self) -> float:
        """When its next batch would end, if every waiting request had an equal share."""
        return self.clock + sum(self.costs[index] for index in self.batches[0])


_Part = tuple[_Request, list[int]]


class Batcher:
    """Runs a batch on each core, by weighted fair queueing (Demers, Keshav and Shenker 1989).

    While a large request has a core, one more thread takes small requests only, so that they need
    not wait for its batch to end. All but `_compute` runs on the event loop, so there are no locks.
    """

    def __init__(
        self, batch_size: int, on_batch: Callable[[int], None] = lambda size: None
    ) -> None:
        self._batch_size, self._on_batch = batch_size, on_batch
        self._budget, self._cores = batch_size * _BUDGET_A_ROW, cores()
        self._threads = ThreadPoolExecutor(self._cores + 1)
        self._workers: set[asyncio.Task[None]] = set()
        self._express: asyncio.Task[None] | None = None
        self._waiting: list[_Request] = []
        self._arrival = asyncio.Event()
        self._clock = 0.0  # the cost that a request which always waited would have been served
        self._large_batches = 0  # that are running
        self.queued = 0  # rows that have yet to start
        self._unanswered = 0  # rows of the requests that are waiting or running
        self._load = 0  # the most that have lately been unanswered at once

    async def run(
        self, runner: Runner, signature: str, rows: list[Row], costs: list[int]
    ) -> list[Row]:
        """Each row's outputs. If this is cancelled, the batches that have not started never do."""
        if not rows:
            return []
        kind = _Kind(runner, signature, sum(costs) <= SMALL_REQUEST, runner.batch_key(rows))
        batches = deque(batches_by_cost(costs, self._batch_size, self._budget))
        request = _Request(kind, rows, costs, batches, self._clock)
        self._waiting.append(request)
        self.queued += len(rows)
        self._unanswered += len(rows)
        self._load = max(self._load, self._unanswered)
        self._arrival.set()
        self._start_workers(len(batches))
        try:
            await request.answer
        finally:
            self._unanswered -= len(rows)
            if batches:
                self.queued -= sum(map(len, batches))
                self._waiting.remove(request)
        return [request.results[index] for index in range(len(rows))]

    def _start_workers(self, wanted: int) -> None:
        for _ in range(min(wanted, self._cores - len(self._workers))):
            self._workers.add(asyncio.create_task(self._work()))
        if self._large_batches and (self._express is None or self._express.done()):
            self._express = asyncio.create_task(self._work_on_small_requests())

    async def _work(self) -> None:
        """Keep one core busy for as long as requests keep coming."""
        loop = asyncio.get_running_loop()
        while self._waiting:
            started = loop.time()
            await self._run_batch(self._next_batch(self._waiting))
            await self._gather(min((loop.time() - started) / 4, _LONGEST_WAIT))
        self._workers.remove(asyncio.current_task())  # type: ignore[arg-type]

    async def _work_on_small_requests(self) -> None:
        while self._large_batches and (small := [x for x in self._waiting if x.kind.is_small]):
            await self._run_batch(self._next_batch(small))

    async def _gather(self, seconds: float) -> None:
        """Wait briefly for a core's share of the load. If that does not come, the load has fallen.

        Clients send again as soon as they are answered. A core that took the first of them would
        run it alone, and leave all the rest to another.
        """
        try:
            async with asyncio.timeout(seconds):
                while self.queued < min(self._load // self._cores, self._batch_size):
                    self._arrival.clear()
                    await self._arrival.wait()
        except TimeoutError:
            self._load = self._unanswered

    def _next_batch(self, requests: list[_Request]) -> list[_Part]:
        """The batch that is due first, with as many of its kind as fit in a core's share."""
        first, *others = sorted(requests, key=_Request.due)
        share = min(math.ceil(self._load / self._cores), self._batch_size)
        parts, size, dearest = [], 0, 0
        for request in [first, *(other for other in others if other.kind == first.kind)]:
            indices = request.batches[0]
            count, most = size + len(indices), max(dearest, request.costs[indices[0]])
            if request is first or (count <= share and count * most <= self._budget):
                due = request.due()
                self._clock += (due - request.clock) / len(self._waiting)
                parts.append((request, request.batches.popleft()))
                request.clock, size, dearest = due, count, most
        self._waiting = [request for request in self._waiting if request.batches]
        self.queued -= size
        self._on_batch(size)
        return parts

    async def _run_batch(self, parts: list[_Part]) -> None:
        is_large = not parts[0][0].kind.is_small
        self._large_batches += is_large
        outcomes = await asyncio.get_running_loop().run_in_executor(self._threads, _compute, parts)
        self._large_batches -= is_large
        for (request, indices), outcome in zip(parts, outcomes, strict=True):
            if request.answer.done():  # its client has gone, or another of its batches failed
                continue
            if isinstance(outcome, Exception):
                request.answer.set_exception(outcome)
                continue
            request.results.update(zip(indices, outcome, strict=True))
            if len(request.results) == len(request.rows):
                request.answer.set_result(None)


def _compute(parts: list[_Part]) -> list[list[Row] | Exception]:
    runner, signature, *_ = parts[0][0].kind
    rows = [request.rows[index] for request, indices in parts for index in indices]
    try:
        results = iter(runner.run_batch(signature, rows))
    except Exception as error:
        if len(parts) == 1:
            return [error]
        half = len(parts) // 2  # so that only the request at fault fails
        return _compute(parts[:half]) + _compute(parts[half:])
    return [[next(results) for _ in indices] for _, indices in parts]
