"""Checking that what a user passed as texts is texts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError


@runtime_checkable
class _Table(Protocol):
    """A data frame of pandas, Polars or Arrow."""

    columns: Any


def refuse_table(name: str, items: object) -> None:
    """Iterating over a dict or a data frame gives its keys, which would be taken for the text."""
    if isinstance(items, Mapping | _Table):
        raise InputError(
            f"`{name}` is a {type(items).__name__}, whose keys would be taken for the text. Pass "
            'the values, such as `table["text"]`, or `zip(table["en"], table["de"])` for pairs.'
        )


def each_text(texts: Iterable[Any], name: str = "texts") -> Iterator[str]:
    """The strings of a list, an array, a tensor or a stream. Anything else is refused."""
    if isinstance(texts, str | bytes):
        raise InputError(f"`{name}` is one string. Pass the texts in a list.")
    refuse_table(name, texts)
    if not isinstance(texts, Iterable):
        raise InputError(f"`{name}` is {texts!r:.50}, not a list of strings.")
    for index, text in enumerate(np.asarray(texts) if isinstance(texts, tf.Tensor) else texts):
        text = text.numpy() if isinstance(text, tf.Tensor) else text
        if not isinstance(text, str | bytes):
            raise InputError(f"In `{name}`, index {index} holds {text!r:.50}, not a string.")
        try:
            yield (text if isinstance(text, bytes) else text.encode()).decode()
        except UnicodeError as error:
            raise InputError(f"In `{name}`, index {index} is not valid UTF-8: {error}") from error
