"""Merging concurrent requests into batches."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from keras_transformer.server.protocol import Refusal
from keras_transformer.translation.translator import Row, Translator, batches_by_length, cores

MAX_QUEUED_TEXTS = 4096


class _Job(NamedTuple):
    """Rows of one request that fit in one batch."""

    kind: tuple[Any, ...]  # the translator, the signature, and the options that slow a whole batch
    rows: list[Row]
    answer: asyncio.Future[list[Row]]


class Batcher:
    """Runs a batch on each core. Requests never wait for company, only for a core.

    Those that arrive while every core is busy go into the next batch together. All but `_compute`
    runs on the event loop, so nothing here needs a lock.
    """

    def __init__(
        self, batch_size: int, on_batch: Callable[[int], None] = lambda size: None
    ) -> None:
        self._batch_size, self._on_batch = batch_size, on_batch
        self._idle = cores()
        self._threads = ThreadPoolExecutor(self._idle)
        self._waiting: list[_Job] = []
        self.queued = 0  # texts that are waiting

    async def run(self, translator: Translator, signature: str, rows: list[Row]) -> list[Row]:
        if self.queued + len(rows) > MAX_QUEUED_TEXTS:
            raise Refusal(
                503, f"The queue is at its limit of {MAX_QUEUED_TEXTS:,} texts. Try again soon."
            )
        batches, jobs = batches_by_length(rows, self._batch_size), []
        for batch in batches:
            part = [rows[index] for index in batch]
            options = (
                max(row.get(name, 0) for row in part) for name in ("beam_size", "n", "shortlist")
            )
            jobs.append(_Job((translator, signature, *options), part, asyncio.Future()))
        self._waiting += jobs
        self.queued += len(rows)
        self._dispatch()
        answers = await asyncio.gather(*(job.answer for job in jobs))
        results = {
            i: row
            for pair in zip(batches, answers, strict=True)
            for i, row in zip(*pair, strict=True)
        }
        return [results[index] for index in range(len(rows))]

    def close(self) -> None:
        self._threads.shutdown()

    def _dispatch(self) -> None:
        while self._idle and self._waiting:
            jobs = self._next_batch()
            self._idle -= 1
            work = asyncio.get_running_loop().run_in_executor(self._threads, self._compute, jobs)
            work.add_done_callback(lambda done, jobs=jobs: self._finish(jobs, done.result()))  # type: ignore[misc]

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and as many of its kind as fit beside it."""
        chosen, left, room = [], [], self._batch_size
        for job in self._waiting:
            if len(job.rows) <= room and job.kind == self._waiting[0].kind:
                chosen.append(job)
                room -= len(job.rows)
            else:
                left.append(job)
        self._waiting = left
        self.queued -= self._batch_size - room
        self._on_batch(self._batch_size - room)
        return chosen

    def _compute(self, jobs: list[_Job]) -> list[list[Row] | Exception]:
        translator, signature, *_ = jobs[0].kind
        try:
            rows = iter(
                translator._run(
                    signature, [row for job in jobs for row in job.rows], self._batch_size
                )
            )
        except Exception as error:  # run each alone, so that only the one at fault fails
            return [error] if len(jobs) == 1 else [self._compute([job])[0] for job in jobs]
        return [[next(rows) for _ in job.rows] for job in jobs]

    def _finish(self, jobs: list[_Job], outcomes: list[list[Row] | Exception]) -> None:
        self._idle += 1
        self._dispatch()
        for job, outcome in zip(jobs, outcomes, strict=True):
            if job.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)
