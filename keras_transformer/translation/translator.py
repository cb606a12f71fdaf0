"""`Translator`: the exported graph, called on lists of strings."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import saved_model, signatures
from keras_transformer.exporting.signatures import DEFAULT_BEAM_SIZE, DEFAULT_LENGTH_PENALTY
from keras_transformer.translation import loading

_BATCH_SIZE = 32
_BATCHES_IN_A_WINDOW = 32  # a stream is sorted by length this many batches at a time
# A longer text, or a wider beam, takes several places in a batch. That bounds the memory.
_CHARACTERS_A_PLACE, _BEAMS_A_PLACE = 256, 8

Row = dict[str, Any]  # one text's inputs, or its outputs


class Translation(NamedTuple):
    text: str
    score: float  # the length-penalised log-probability that ranked it
    truncated: bool  # whether the input was cut at its limit, or the output reached its cap


class Translator:
    """Translates, scores and aligns sentences. Make one with `load`; threads may share it."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a run folder, a SavedModel, or the newest of a folder of numbered versions."""
        path = Path(path)
        if loading.find(path) is None and runs.RunFolder(path).has_model:
            return cls(saved_model.graph_of(runs.RunFolder(path).load()))
        return cls(loading.LoadedModel(loading.require(path)))

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam_size: int = DEFAULT_BEAM_SIZE,
        length_penalty: float = DEFAULT_LENGTH_PENALTY,
        max_length: int | None = None,
        prefixes: Iterable[str] | None = None,
        shortlist: bool = False,
        batch_size: int = _BATCH_SIZE,
    ) -> list[str]:
        """A translation of each text. Warns if one was cut at a length limit.

        Args:
            beam_size: How many hypotheses to keep. With 1, this is greedy decoding.
            length_penalty: Higher values favour longer translations.
            max_length: The most pieces to produce. By default, twice the source's plus 10.
            prefixes: For each text, what its translation must start with, or "".
            shortlist: Score likely pieces only. Faster, but a result may change, and may then
                depend on the texts beside it.
            batch_size: How many texts to search at once.
        """
        columns = {"text": texts} if prefixes is None else {"text": texts, "prefix": prefixes}
        options = _options(beam_size, length_penalty, max_length, shortlist)
        rows = [options | row for row in _rows(**columns)]
        results = list(map(_translation, self._run("translate", rows, batch_size)))
        if cut := [index for index, result in enumerate(results) if result.truncated]:
            message = f"{len(cut)} translations were cut at a length limit, first texts[{cut[0]}]."
            warnings.warn(message, stacklevel=2)
        return [result.text for result in results]

    def alternatives(self, texts: Iterable[str], *, n: int = 4) -> list[list[Translation]]:
        """For each text, `n` different translations, best first. A blank text has just one."""
        rows: list[Row] = [row | {"n": n} for row in _rows(text=texts)]
        found = list(map(_alternatives, self._run("alternatives", rows)))
        for index, row in enumerate(rows):  # if repeats crowded the beam, search a wider one
            while (
                len(found[index]) < n
                and row["text"].strip()
                and row["n"] < signatures.MAX_ALTERNATIVES
            ):
                row["n"] = min(2 * row["n"], signatures.MAX_ALTERNATIVES)
                found[index] = _alternatives(self._run("alternatives", [row])[0])[:n]
        return found

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """For each pair, the natural log of the target's probability, given the source."""
        rows = self._run("score", _rows(source=sources, target=targets))
        return [float(row["score"]) for row in rows]

    def align(self, sources: Iterable[str], targets: Iterable[str]) -> list[list[tuple[int, int]]]:
        """For each pair, `(source word, target word)` indices into `text.split()`."""
        return [
            [(int(source), target) for target, source in enumerate(row["alignment"]) if source >= 0]
            for row in self._run("align", _rows(source=sources, target=targets))
        ]

    def _stream(
        self, lines: Iterable[str], *, batch_size: int = _BATCH_SIZE, **options: Any
    ) -> Iterator[Translation]:
        """Translate a window of lines at a time. At batch size 1, no line waits for the next."""
        remaining, fixed = iter(lines), _options(**options)
        size = 1 if batch_size == 1 else batch_size * _BATCHES_IN_A_WINDOW
        while window := list(itertools.islice(remaining, size)):
            rows = [fixed | {"text": line} for line in window]
            yield from map(_translation, self._run("translate", rows, batch_size))

    def _run(self, signature: str, rows: list[Row], batch_size: int = _BATCH_SIZE) -> list[Row]:
        """Run rows in batches of similar length, a batch on each core, and restore their order."""

        def run_batch(indices: list[int]) -> dict[int, Row]:
            inputs = {name: [rows[index][name] for index in indices] for name in rows[0]}
            outputs = signatures.call(self._graph.signatures, signature, inputs)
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
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)


def _options(
    beam_size: int = DEFAULT_BEAM_SIZE,
    length_penalty: float = DEFAULT_LENGTH_PENALTY,
    max_length: int | None = None,
    shortlist: bool = False,
) -> Row:
    if max_length == 0:  # the graph would take it for "the default"
        raise InputError("`max_length` must be at least 1, or None.")
    return {
        "beam_size": beam_size,
        "length_penalty": length_penalty,
        "max_length": max_length or 0,
        "prefix": "",
        "shortlist": shortlist,
    }


def _rows(**columns: Iterable[str]) -> list[Row]:
    lists = {}
    for name, column in columns.items():
        if isinstance(column, str | bytes):
            raise InputError(f"Expected a list with a {name} in each place, but got one string.")
        lists[name] = list(column)
        for index, value in enumerate(lists[name]):
            if not isinstance(value, str):
                raise InputError(f"The {name} at index {index} is {value!r:.50}, not a string.")
    if len({len(column) for column in lists.values()}) > 1:
        counts = " and ".join(f"{len(column)} for `{name}`" for name, column in lists.items())
        raise InputError(f"The lists must be equally long, but there are {counts}.")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _translation(row: Row) -> Translation:
    return Translation(row["translation"].decode(), float(row["score"]), bool(row["truncated"]))


def _alternatives(row: Row) -> list[Translation]:
    fields = "translation", "score", "truncated"
    return [_translation({name: row[name][i] for name in fields}) for i in range(row["count"])]
