"""What a row of inputs costs, and running rows in batches of like cost, a batch on each core."""

import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.exporting.signatures import Signature, call
from keras_transformer.generation.options import SearchOptions
from keras_transformer.support import internals

BATCH_SIZE = 32
_BUDGET_A_ROW = 1200  # a dearer row takes several places in a batch, which bounds the memory
_LEAST_COST, _CHARACTERS_A_PIECE = 100, 3
# What a character costs in a signature that is given no beam size.
_WEIGHTS = {"serving_default": SearchOptions.beam_size, "align": 2}

Row = dict[str, Any]  # one text's inputs, or its outputs


def cost(signature: str, row: Row) -> int:
    """Roughly a row's work and memory: its characters times its beams, and a little for any row."""
    numbers = {name: max(value, 0) for name, value in row.items() if isinstance(value, int)}
    length = max(len(value) for value in row.values() if isinstance(value, str | bytes))
    length += _CHARACTERS_A_PIECE * numbers.get("max_length", 0)
    beams = numbers.get("beam_size", _WEIGHTS.get(signature, 1))
    if "n" in numbers:
        beams = max(numbers["n"], SearchOptions.beam_size)
    return _LEAST_COST + length * beams


def batches_by_cost(costs: Sequence[int], batch_size: int, budget: int) -> list[list[int]]:
    """The rows' indices in batches, dearest first, so that no core is left with a long one.

    Rows are padded, so each takes as much of a batch's `budget` as the dearest.
    """
    if batch_size < 1:
        raise InputError(f"`batch_size` must be at least 1, but is {batch_size}.")
    order = sorted(range(len(costs)), key=costs.__getitem__, reverse=True)
    batches, start = [], 0
    while start < len(order):
        size = max(1, min(batch_size, budget // costs[order[start]]))
        batches.append(order[start : start + size])
        start += size
    return batches


def run_batch(signatures: Mapping[str, Signature], signature: str, rows: list[Row]) -> list[Row]:
    """Each row's outputs, from one call."""
    outputs = call(signatures, signature, {name: [row[name] for row in rows] for name in rows[0]})
    return [{name: values[place] for name, values in outputs.items()} for place in range(len(rows))]


def run_batches(
    signatures: Mapping[str, Signature], signature: str, rows: list[Row], batch_size: int
) -> list[Row]:
    """Each row's outputs, in the rows' order."""

    def run(indices: list[int]) -> dict[int, Row]:
        outputs = run_batch(signatures, signature, [rows[index] for index in indices])
        return dict(zip(indices, outputs, strict=True))

    costs = [cost(signature, row) for row in rows]
    batches = batches_by_cost(costs, batch_size, batch_size * _BUDGET_A_ROW)
    if len(batches) == 1:
        answers = [run(batches[0])]
    else:
        # With a batch on every core, splitting a product would only make the threads wait.
        start = internals.split_no_ops_in_this_thread if len(batches) >= cores() else None
        with ThreadPoolExecutor(cores(), initializer=start) as pool:
            answers = list(pool.map(run, batches))
    results = {index: row for answer in answers for index, row in answer.items()}
    return [results[index] for index in range(len(rows))]


def cores() -> int:
    """How many batches to keep in flight. Each needs memory of its own, so there is a limit."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, 16)
