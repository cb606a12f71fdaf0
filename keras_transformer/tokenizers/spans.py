"""From labelled spans of characters to a BIO tag for each id, as a tagger is trained on."""

import itertools
import numbers
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.support.labels import Tags, label_names
from keras_transformer.tokenizers.words import words_of

if TYPE_CHECKING:
    from keras_transformer.tokenizers.tokenizer import Tokenizer

NO_LABEL = -100

Span = tuple[int, int, str]


def tag_ids(
    tokenizer: "Tokenizer", texts: list[str], spans: Any, labels: Any, max_length: int | None
) -> np.ndarray:
    """See `Tokenizer.label`."""
    Tags.of(labels)
    index, spans = {name: i for i, name in enumerate(label_names(labels))}, list(spans)
    if len(spans) != len(texts):
        raise InputError(f"There are {len(texts)} texts, but `spans` has lists for {len(spans)}.")
    strings, template = tf.constant(texts, tf.string), tokenizer.pieces.template
    ids = tokenizer.tokenize(strings, source=True)
    rows, pieces, starts, ends = (x.numpy() for x in words_of(tokenizer, strings, ids))
    edges = np.searchsorted(rows, np.arange(len(texts) + 1))

    tags, moved = np.full(len(rows), _index(index, "O"), "int32"), []
    for row, text in enumerate(texts):
        own, taken = slice(edges[row], edges[row + 1]), edges[row]
        for start, end, name in _checked(spans[row], text, row):
            first = max(edges[row] + np.searchsorted(ends[own], start, "right"), taken)
            taken = max(edges[row] + np.searchsorted(starts[own], end), first)
            found = text[starts[first] : ends[taken - 1]] if first < taken else ""
            if found != text[start:end].strip():
                moved.append(f"{text[start:end]!r:.60} became {found!r:.60} in text {row}")
            for word in range(first, taken):
                opening = [f"B-{name}"] if word == first else []
                tags[word] = _index(index, *opening, f"I-{name}", name)
    if moved:
        warnings.warn(
            f"{len(moved):,} of the spans do not fall on the borders of the tokenizer's words, "
            f"and have been moved to them: {'; '.join(moved[:5])}.",
            stacklevel=3,
        )

    padded = tokenizer.pad(template.fill([ids], max_length))[:, : tokenizer.row_length]
    result, places = np.full(padded.shape, NO_LABEL, "int32"), pieces + len(template.before)
    kept = places < result.shape[1]
    if max_length is not None:
        kept &= pieces < max_length - len(template.single) + 1
    result[rows[kept], places[kept]] = tags[kept]
    return result


def _index(index: dict[str, int], *names: str) -> int:
    """That of the first of these tags that there is."""
    if (name := next((name for name in names if name in index), None)) is None:
        raise InputError(f"The tag {names[0]!r} is needed, but `labels` is {list(index)!r:.200}.")
    return index[name]


def _checked(spans: Any, text: str, row: int) -> list[Span]:
    """In the order of the text."""
    try:
        own = sorted({(start, end, str(name)) for start, end, name in spans})
        if not all(isinstance(x, numbers.Integral) for span in own for x in span[:2]):
            raise TypeError
    except (TypeError, ValueError):
        raise InputError(
            f"The spans of text {row} must be a list of (start, end, name), not {spans!r:.80}."
        ) from None
    for span in own:
        if not 0 <= span[0] < span[1] <= len(text):
            raise InputError(f"Text {row} has {len(text)} characters, so {span} is no span of it.")
    for span, following in itertools.pairwise(own):
        if following[0] < span[1]:
            raise InputError(f"In text {row}, {span} overlaps {following}. A word has one tag.")
    return own
