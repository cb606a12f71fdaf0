"""Merging concurrent requests into batches."""

import asyncio
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from keras_transformer.server.protocol import Refusal
from keras_transformer.translation.batches import Row, batches_by_length, cores
from keras_transformer.translation.translator import Translator

MAX_QUEUED_TEXTS = 4096
_LONGEST_WAIT = 0.05  # seconds


class _Job(NamedTuple):
    """Rows of one request that fit in one batch."""

    kind: tuple[Any, ...]  # the translator, the signature, and the options that slow a whole batch
    rows: list[Row]
    texts: int  # its share of the request's texts, each of which may have become many rows
    answer: asyncio.Future[list[Row]]


class Batcher:
    """Runs a batch on each core. An idle core starts on a request at once.

    Under load, clients send again as soon as they are answered. A core that took the first of them
    would run it alone, and leave all the rest to another. So after a batch, a core waits briefly
    for an equal share. All but `_compute` runs on the event loop, so nothing here needs a lock.
    """

    def __init__(
        self, batch_size: int, on_batch: Callable[[int], None] = lambda size: None
    ) -> None:
        self._batch_size, self._on_batch = batch_size, on_batch
        self._cores = cores()
        self._threads = ThreadPoolExecutor(self._cores)
        self._workers: set[asyncio.Task[None]] = set()
        self._waiting: list[_Job] = []
        self._arrival = asyncio.Event()
        self.queued = 0  # texts that are waiting
        self._queued_rows = 0
        self._unanswered = 0  # rows that are waiting or running
        self._load = 0  # the most that have lately been unanswered at once

    async def run(
        self, translator: Translator, signature: str, rows: list[Row], texts: int | None = None
    ) -> list[Row]:
        """The results of `rows`, which are the sentences of so many `texts`."""
        texts = len(rows) if texts is None else texts
        if self.queued + texts > MAX_QUEUED_TEXTS:
            raise Refusal(
                503, f"The queue is at its limit of {MAX_QUEUED_TEXTS:,} texts. Try again soon."
            )
        batches, jobs = batches_by_length(rows, self._batch_size), []
        ends = [texts * end // len(rows) for end in itertools.accumulate(map(len, batches))]
        for batch, (start, end) in zip(batches, itertools.pairwise([0, *ends]), strict=True):
            part = [rows[index] for index in batch]
            options = (
                max(row.get(name, 0) for row in part) for name in ("beam_size", "n", "shortlist")
            )
            jobs.append(
                _Job((translator, signature, *options), part, end - start, asyncio.Future())
            )
        self._waiting += jobs
        self.queued += sum(job.texts for job in jobs)
        self._queued_rows += len(rows)
        self._unanswered += len(rows)
        self._load = max(self._load, self._unanswered)
        self._arrival.set()
        for _ in range(min(len(jobs), self._cores - len(self._workers))):
            self._workers.add(asyncio.create_task(self._work()))
        answers = await asyncio.gather(*(job.answer for job in jobs))
        results = {
            i: row
            for pair in zip(batches, answers, strict=True)
            for i, row in zip(*pair, strict=True)
        }
        return [results[index] for index in range(len(rows))]

    def close(self) -> None:
        self._threads.shutdown()

    async def _work(self) -> None:
        """Keep one core busy for as long as requests keep coming."""
        loop = asyncio.get_running_loop()
        while self._waiting:
            jobs, started = self._next_batch(), loop.time()
            outcomes = await loop.run_in_executor(self._threads, self._compute, jobs)
            for job, outcome in zip(jobs, outcomes, strict=True):
                self._unanswered -= len(job.rows)
                _answer(job, outcome)
            await self._gather(min((loop.time() - started) / 4, _LONGEST_WAIT))
        self._workers.remove(asyncio.current_task())  # type: ignore[arg-type]

    async def _gather(self, seconds: float) -> None:
        """Wait for a core's share of the load. If that does not come, the load has fallen."""
        try:
            async with asyncio.timeout(seconds):
                while self._queued_rows < min(self._load // self._cores, self._batch_size):
                    self._arrival.clear()
                    await self._arrival.wait()
        except TimeoutError:
            self._load = self._unanswered

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and as many of its kind as fit in a core's share of the load."""
        first, *others = self._waiting
        chosen, size, self._waiting = [first], len(first.rows), []
        share = min(math.ceil(self._load / self._cores), self._batch_size)
        for job in others:
            if size + len(job.rows) <= share and job.kind == first.kind:
                chosen.append(job)
                size += len(job.rows)
            else:
                self._waiting.append(job)
        self.queued -= sum(job.texts for job in chosen)
        self._queued_rows -= size
        self._on_batch(size)
        return chosen

    def _compute(self, jobs: list[_Job]) -> list[list[Row] | Exception]:
        translator, signature, *_ = jobs[0].kind
        try:
            rows = iter(
                translator.run_rows(
                    signature, [row for job in jobs for row in job.rows], self._batch_size
                )
            )
        except Exception as error:  # run each alone, so that only the one at fault fails
            return [error] if len(jobs) == 1 else [self._compute([job])[0] for job in jobs]
        return [[next(rows) for _ in job.rows] for job in jobs]


def _answer(job: _Job, outcome: list[Row] | Exception) -> None:
    if job.answer.cancelled():
        return
    if isinstance(outcome, Exception):
        job.answer.set_exception(outcome)
    else:
        job.answer.set_result(outcome)
