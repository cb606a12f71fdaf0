"""Splitting texts before the graph does, so that sentences of like length share a batch."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.exporting.signatures import MAX_ALTERNATIVES, MAX_TEXT_BYTES
from keras_transformer.prose.answers import Found, combine
from keras_transformer.prose.clauses import split_for_any_model
from keras_transformer.prose.sentences import LANGUAGE_TOKEN, NEEDS_NO_SPACE
from keras_transformer.translation.batches import Row

_SHORT = 200  # characters; a text this short batches well as it is
_BYTES_AT_ONCE = 2**20


class Plan(NamedTuple):
    """The rows to run, and the function that makes the request's answers from theirs."""

    rows: list[Row]
    assemble: Callable[[list[Row]], list[Row]] = list


class Layout(NamedTuple):
    """A text is `gaps[0] + sentences[0] + gaps[1] + ... + gaps[-1]`, but for wrapped lines."""

    sentences: list[str]  # each on one line, since alone it might not look wrapped
    gaps: list[str]
    lengths: Sequence[int] = ()  # of the sentences as they were typed

    def join(self, translations: Sequence[bytes]) -> bytes:
        parts = [self.gaps[0]]
        for number, (text, gap) in enumerate(zip(translations, self.gaps[1:], strict=True), 1):
            touches_next = not gap and number < len(translations)
            needs_space = touches_next and not re.fullmatch(NEEDS_NO_SPACE, text.decode(), re.S)
            parts += text.decode(), " " if needs_space else gap
        return "".join(parts).encode()


def plan_translation(rows: list[Row]) -> Plan:
    """For an export that splits texts itself, so that any may as well be left whole."""
    split = [index for index, row in enumerate(rows) if _gains_from_splitting(row)]
    if not split:
        return Plan(rows)
    layouts = [Layout([row["text"]], ["", ""]) for row in rows]
    for index, layout in zip(split, lay_out([rows[i]["text"] for i in split]), strict=True):
        layouts[index] = layout
    pairs = zip(rows, layouts, strict=True)
    parts = [[row | {"text": text} for text in layout.sentences] for row, layout in pairs]
    return by_parts(parts, lambda index, results: joined(rows[index], layouts[index], results))


def by_parts(parts: list[list[Row]], assemble: Callable[[int, list[Row]], Row]) -> Plan:
    """A plan that runs some rows for each text. `assemble` gets its index and their results."""

    def assemble_all(results: list[Row]) -> list[Row]:
        remaining = iter(results)
        return [assemble(index, [next(remaining) for _ in own]) for index, own in enumerate(parts)]

    return Plan(list(itertools.chain.from_iterable(parts)), assemble_all)


def joined(request: Row, layout: Layout, results: list[Row]) -> Row:
    """A text's answer from its sentences', as the graph puts it together."""
    if "n" in request:
        return _alternatives(layout, results, request["n"])
    truncated = np.bool_(any(result["truncated"] for result in results))
    if "seed" in request:
        return {"text": layout.join([result["text"] for result in results]), "truncated": truncated}
    return {
        "translation": layout.join([result["translation"] for result in results]),
        "score": np.float32(sum(result["score"] for result in results)),
        "truncated": truncated,
    }


def _alternatives(layout: Layout, results: list[Row], n: int) -> Row:
    if not 1 <= n <= MAX_ALTERNATIVES:  # with no sentence to search, the graph has not seen it
        raise InputError(f"`n` must be from 1 to {MAX_ALTERNATIVES}.")
    types = {"translation": object, "score": np.float32, "truncated": bool}
    texts, scores, truncated = (
        np.array([result[name][:n] for result in results], dtype).reshape(len(results), n)
        for name, dtype in types.items()
    )
    scores[scores == tf.float32.min] = -np.inf
    found = Found(tf.constant(texts, tf.string), tf.constant(scores), tf.constant(truncated))
    texts, (scores,), (truncated,) = map(np.array, combine(found, np.zeros(len(texts), "i"), 1))
    filled = np.isfinite(scores)
    whole = np.array([layout.join(column.tolist()) for column in texts.T], "O")
    return {
        "translation": np.where(filled, whole, b""),
        "score": np.where(filled, scores, np.float32(tf.float32.min)),
        "truncated": filled & truncated,
        "count": filled.sum(),
    }


def lay_out(texts: Sequence[str]) -> Iterator[Layout]:
    """Split texts with the graph's own splitter."""
    for chunk in chunks(texts):
        segments = zip(*(x.numpy().tolist() for x in split_for_any_model(chunk)), strict=True)
        for _, own in itertools.groupby(segments, lambda segment: segment[2]):
            sentences, lengths = [], []
            gaps: list[list[str]] = [[]]
            for typed, is_sentence, _, unwrapped in own:
                if is_sentence:
                    sentences.append(unwrapped.decode())
                    lengths.append(len(typed.decode()))
                    gaps.append([])
                else:
                    gaps[-1].append(typed.decode())
            yield Layout(sentences, list(map("".join, gaps)), lengths)


def chunks(texts: Sequence[str]) -> Iterator[np.ndarray]:
    """The texts as arrays of bytes, each small enough to be split into tokens at once."""
    chunk, size = [], 0
    for text in map(str.encode, texts):
        if len(text) > MAX_TEXT_BYTES:
            raise InputError(
                f"A text of {len(text):,} bytes is over the limit of {MAX_TEXT_BYTES:,}. "
                "Split it up."
            )
        chunk.append(text)
        if (size := size + len(text) + 1) > _BYTES_AT_ONCE:
            yield np.array(chunk, object)
            chunk, size = [], 0
    if chunk:
        yield np.array(chunk, object)


def _gains_from_splitting(row: Row) -> bool:
    """Only the graph knows what a prefix or a language token does to each sentence."""
    text = row["text"]
    if row.get("prefix") or re.match(LANGUAGE_TOKEN, text):
        return False
    return len(text) > _SHORT or not text.strip()
