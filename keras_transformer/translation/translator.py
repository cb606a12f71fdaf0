"""`Translator`: the exported graph, called on lists of strings."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks, saved_model
from keras_transformer.exporting.forks import require_own_process
from keras_transformer.exporting.signatures import MAX_ALTERNATIVES
from keras_transformer.generation.options import SearchOptions
from keras_transformer.tokenizers.inputs import each_text
from keras_transformer.tokenizers.tokenizer import Tokenizer
from keras_transformer.translation import loading
from keras_transformer.translation.batches import BATCH_SIZE, Row
from keras_transformer.translation.glossary import Glossary, escape, unescape
from keras_transformer.translation.runner import Runner

_BATCHES_IN_A_WINDOW = 32  # a stream is sorted by length this many batches at a time

Terms = Mapping[str, str] | Glossary | None


class Translation(NamedTuple):
    text: str
    score: float  # the length-penalised log-probability that ranked it, summed over its sentences
    truncated: bool  # whether the output of a sentence reached its cap


class Translator:
    """Translates, scores and aligns texts. Make one with `load` or `from_model`.

    Threads may share it.
    """

    def __init__(
        self, graph: Any, prose: bool | None = None, refresh: Callable[[], None] = lambda: None
    ) -> None:
        checks.require_translator(graph.kind)
        self._runner, self._refresh = Runner(graph, prose), refresh

    @classmethod
    def load(cls, path: str | os.PathLike[str], prose: bool | None = None) -> Self:
        """Open a run folder, a SavedModel, or the newest of a folder of numbered versions.

        `prose=False` hands each text whole to an older export, which stores no such decision.
        """
        path = Path(path)
        if loading.find(path) is None and (folder := runs.RunFolder(path)).has_model:
            run = folder.load()
            return cls(saved_model.task_of(run.model, *run.vocabulary, prose))
        return cls(loading.LoadedModel(loading.require(path)), prose)

    @classmethod
    def from_model(
        cls,
        model: Any,
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer | None = None,
        prose: bool | None = None,
    ) -> Self:
        """Translate as the model's export would, with its weights as they are at each call."""
        used = saved_model.in_float32(model)
        task = saved_model.task_of(used, tokenizer, target_tokenizer, prose=prose)

        def refresh() -> None:
            if used is not model:
                used.set_weights(model.get_weights())
            task.backbone.prepared.update()

        return cls(task, refresh=refresh)

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam_size: int = SearchOptions.beam_size,
        length_penalty: float = SearchOptions.length_penalty,
        max_length: int | None = None,
        prefixes: Iterable[str] | None = None,
        shortlist: bool = SearchOptions.shortlist,
        glossary: Terms = None,
        batch_size: int = BATCH_SIZE,
    ) -> list[str]:
        """A translation of each text. Warns if one was cut at a length limit.

        Args:
            beam_size: How many hypotheses to keep. With 1, this is greedy decoding.
            length_penalty: Higher values favour longer translations.
            max_length: The most pieces to write for a sentence. The default stops only a model
                that loops.
            prefixes: For each text, what its translation must start with, or "".
            shortlist: Score likely pieces only. Faster, but a result may change, and may then
                depend on the texts beside it.
            glossary: Source terms, and the translation that each must get.
            batch_size: How many sentences to search at once.
        """
        if max_length == 0:  # the graph would take it for "the default"
            raise InputError("`max_length` must be at least 1, or None.")
        options = SearchOptions(beam_size, length_penalty, max_length or 0, shortlist=shortlist)
        columns = {"text": texts} if prefixes is None else {"text": texts, "prefix": prefixes}
        results = self._translate(_rows(**columns), options, self._terms(glossary), batch_size)
        if cut := [index for index, result in enumerate(results) if result.truncated]:
            message = f"{len(cut)} translations were cut at a length limit, first texts[{cut[0]}]."
            warnings.warn(message, stacklevel=2)
        return [result.text for result in results]

    def stream(
        self,
        texts: Iterable[str],
        *,
        glossary: Terms = None,
        batch_size: int = BATCH_SIZE,
        **options: Any,
    ) -> Iterator[Translation]:
        """Translate a window of texts at a time. At batch size 1, no text waits for the next."""
        fixed, terms = SearchOptions(**options), self._terms(glossary)
        for window in _windows(texts, batch_size):
            yield from self._translate(_rows(text=window), fixed, terms, batch_size)

    def alternatives(
        self,
        texts: Iterable[str],
        *,
        n: int = 4,
        glossary: Terms = None,
        batch_size: int = BATCH_SIZE,
    ) -> list[list[Translation]]:
        """For each text, `n` different translations, best first. One that is copied has one."""
        rows = [row | {"n": n} for row in self._marked(_rows(text=texts), self._terms(glossary))]
        found = list(map(self._alternatives, self._run("alternatives", rows, batch_size)))
        for index, row in enumerate(rows):  # if repeats crowded the beam, search a wider one
            while len(found[index]) < n and found[index][0].score and row["n"] < MAX_ALTERNATIVES:
                row["n"] = min(2 * row["n"], MAX_ALTERNATIVES)
                found[index] = self._alternatives(self._run("alternatives", [row])[0])[:n]
        return found

    def stream_alternatives(
        self, texts: Iterable[str], *, n: int, glossary: Terms = None, batch_size: int = BATCH_SIZE
    ) -> Iterator[list[Translation]]:
        terms = self._terms(glossary)
        for window in _windows(texts, batch_size):
            yield from self.alternatives(window, n=n, glossary=terms, batch_size=batch_size)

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

    def _run(self, signature: str, rows: list[Row], batch_size: int = BATCH_SIZE) -> list[Row]:
        require_own_process()
        self._refresh()
        return self._runner.run(signature, rows, batch_size)

    def _translate(
        self, rows: list[Row], options: SearchOptions, terms: Glossary | None, batch_size: int
    ) -> list[Translation]:
        fixed = dataclasses.asdict(options)
        rows = [fixed | row for row in self._marked(rows, terms)]
        return list(map(self._translation, self._run("translate", rows, batch_size)))

    def _terms(self, glossary: Terms) -> Glossary | None:
        terms = glossary if isinstance(glossary, Glossary | None) else Glossary(glossary)
        if terms and self._runner.is_older:
            raise InputError(
                "This SavedModel is from an older release, and cannot use a glossary. Export its "
                "model again, with `keras-transformer export`."
            )
        if terms and not self._runner.prose:
            raise InputError(
                "This model gets its texts untouched, so it cannot use a glossary. If it does "
                "translate sentences, export it with `prose=True`, or --prose."
            )
        return terms

    def _marked(self, rows: list[Row], terms: Glossary | None) -> list[Row]:
        if not self._reads_marks:
            return rows
        rows = [{name: escape(text) for name, text in row.items()} for row in rows]
        if not terms:
            return rows
        require_own_process()
        texts = terms.mark([row["text"] for row in rows])
        return [row | {"text": text} for row, text in zip(rows, texts, strict=True)]

    @property
    def _reads_marks(self) -> bool:
        return self._runner.prose and not self._runner.is_older

    def _translation(self, row: Row) -> Translation:
        text = row["translation"].decode()
        text = unescape(text) if self._reads_marks else text
        return Translation(text, float(row["score"]), bool(row["truncated"]))

    def _alternatives(self, row: Row) -> list[Translation]:
        names = "translation", "score", "truncated"
        return [self._translation({x: row[x][i] for x in names}) for i in range(row["count"])]


def _windows(texts: Iterable[str], batch_size: int) -> Iterator[list[str]]:
    remaining = each_text(texts)
    size = 1 if batch_size == 1 else max(batch_size, 1) * _BATCHES_IN_A_WINDOW
    while window := list(itertools.islice(remaining, size)):
        yield window


def _rows(**columns: Iterable[str]) -> list[Row]:
    plural = {"prefix": "prefixes"}
    lists = {
        name: list(each_text(column, plural.get(name, f"{name}s")))
        for name, column in columns.items()
    }
    if len({len(column) for column in lists.values()}) > 1:
        counts = " and ".join(f"{len(column)} for `{name}`" for name, column in lists.items())
        raise InputError(f"The lists must be equally long, but there are {counts}.")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
