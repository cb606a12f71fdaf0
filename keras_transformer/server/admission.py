"""From a request's texts to its answers, if there is room for what it costs."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from keras_transformer.server.batching import SMALL_REQUEST, Batcher
from keras_transformer.server.protocol import Refusal
from keras_transformer.translation.batches import Row
from keras_transformer.translation.plans import Plan
from keras_transformer.translation.runner import Runner

# See `translation.batches.cost`. A caption costs about 350, and 4 MiB of them 24 million.
MAX_SENTENCE_COST = 100_000
MAX_REQUEST_COST = 30_000_000
MAX_TOTAL_COST = 80_000_000
_CHARACTERS_AT_ONCE = 2**14  # to split; between two such steps, a request can be dropped

T = TypeVar("T")


class Admission:
    """A request may take half of the room that is left, so large ones never shut out small ones."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self.total = 0  # the cost of the requests that are in progress

    async def answer(self, runner: Runner, signature: str, rows: list[Row]) -> list[Row]:
        estimate = sum(runner.cost(signature, row) for row in rows)
        step = _at_once if estimate <= SMALL_REQUEST else asyncio.to_thread

        def plan_of(rows: list[Row]) -> tuple[Plan, list[int]]:
            plan = runner.plan(signature, rows)
            return plan, [runner.cost(signature, row) for row in plan.rows]

        plans, costs, total = [], [], 0
        for part in _slices(rows):
            with self._room_for(max(estimate, total)):
                plan, own = await step(plan_of, part)
            _require_cheap(max(own, default=0), MAX_SENTENCE_COST, "One of the texts", "a shorter")
            plans.append(plan)
            costs += own
            total += sum(own)
        with self._room_for(total):
            sentences = [row for plan in plans for row in plan.rows]
            results = iter(await self._batcher.run(runner, signature, sentences, costs))
            answers = []
            for plan in plans:
                answers += await step(plan.assemble, [next(results) for _ in plan.rows])
        return answers

    @contextmanager
    def _room_for(self, amount: int) -> Iterator[None]:
        _require_cheap(amount, MAX_REQUEST_COST, "This request", "less")
        if amount > (MAX_TOTAL_COST - self.total) / 2:
            raise Refusal(503, "The server is too busy for a request this large. Try again soon.")
        self.total += amount
        try:
            yield
        finally:
            self.total -= amount


def _require_cheap(amount: int, limit: int, subject: str, less: str) -> None:
    if amount > limit:
        raise Refusal(
            400,
            f"{subject} costs {amount:,}, in characters times beams, but the limit is {limit:,}. "
            f"Send {less} text, or lower `beam_size`, `n` or `max_length`.",
        )


def _slices(rows: list[Row]) -> Iterator[list[Row]]:
    start, size = 0, 0
    for end, row in enumerate(rows, 1):
        size += sum(len(value) for value in row.values() if isinstance(value, str))
        if size >= _CHARACTERS_AT_ONCE or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


async def _at_once(function: Callable[..., T], /, *arguments: Any) -> T:
    """For work that takes less time than handing it to a thread."""
    return function(*arguments)
