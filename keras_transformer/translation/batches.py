"""Running rows of inputs in batches of like length, a batch on each core."""

import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.exporting.signatures import Signature, call

BATCH_SIZE = 32
# A longer text, or a wider beam, takes several places in a batch. That bounds the memory.
_CHARACTERS_A_PLACE, _BEAMS_A_PLACE = 256, 8

Row = dict[str, Any]  # one text's inputs, or its outputs


def run_batches(
    signatures: Mapping[str, Signature], signature: str, rows: list[Row], batch_size: int
) -> list[Row]:
    """Each row's outputs, in the rows' order."""

    def run_batch(indices: list[int]) -> dict[int, Row]:
        inputs = {name: [rows[index][name] for index in indices] for name in rows[0]}
        outputs = call(signatures, signature, inputs)
        return {
            index: {name: values[place] for name, values in outputs.items()}
            for place, index in enumerate(indices)
        }

    batches = batches_by_length(rows, batch_size)
    if len(batches) == 1:
        answers = [run_batch(batches[0])]
    else:
        with ThreadPoolExecutor(cores()) as pool:
            answers = list(pool.map(run_batch, batches))
    results = {index: row for answer in answers for index, row in answer.items()}
    return [results[index] for index in range(len(rows))]


def batches_by_length(rows: Sequence[Row], batch_size: int) -> list[list[int]]:
    """The rows' indices in batches, longest first, so that no core is left with a long one."""
    if batch_size < 1:
        raise InputError(f"`batch_size` must be at least 1, but is {batch_size}.")
    costs = list(map(_cost, rows))
    order = sorted(range(len(rows)), key=costs.__getitem__, reverse=True)
    batches, start = [], 0
    while start < len(order):
        size = max(1, batch_size // costs[order[start]][0])
        batches.append(order[start : start + size])
        start += size
    return batches


def _cost(row: Row) -> tuple[int, int]:
    """The places that a row takes in a batch, and its length. The graph checks the values."""
    numbers = {name: value for name, value in row.items() if isinstance(value, int)}
    length = max(len(value) for value in row.values() if isinstance(value, str | bytes))
    longest = max(length, numbers.get("max_length", 0))
    beams = max(1, numbers.get("beam_size", 1), numbers.get("n", 1))
    return (1 + longest // _CHARACTERS_A_PLACE) * (1 + (beams - 1) // _BEAMS_A_PLACE), length


def cores() -> int:
    """How many batches to keep in flight. Each needs memory of its own, so there is a limit."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, 16)
