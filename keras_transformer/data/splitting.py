"""Holding out part of a corpus, so that no source of it is trained on."""

import array
import hashlib
import json
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError

# The methods of a dataset whose result still has new batches at each pass.
_KEEPING = ["map", "filter", "take", "shuffle", "batch", "unbatch", "rebatch", "prefetch"]
_KEEPING += ["with_options", "enumerate", "flat_map", "apply"]


@contextmanager
def split_by_source(
    examples: Iterable[tuple[str, ...]], share: float
) -> Iterator[tuple[Iterator[Any], Iterator[Any]]]:
    """The examples to train on, and those to hold out. Read the first to its end before the second.

    A hash of its source decides, so an example is on the same side in every process.
    """
    if not 0 < share < 1:
        raise InputError(f"`validation_split` must lie between 0 and 1, but is {share}.")
    with tempfile.TemporaryFile("w+") as file:
        hashes = array.array("Q")
        for example in examples:
            file.write(json.dumps(example) + "\n")
            hashes.append(_hash(example[0]))
        sources, counts = np.unique(np.array(hashes), return_counts=True)
        if len(sources) < 2:
            raise InputError("`validation_split` needs at least two different sources.")
        last = np.abs(np.cumsum(counts)[:-1] - share * len(hashes)).argmin()

        def read(held_out: bool) -> Iterator[Any]:
            file.seek(0)
            for line, hash_ in zip(file, hashes, strict=True):
                if (hash_ <= int(sources[last])) == held_out:
                    example = json.loads(line)
                    yield example if len(example) > 1 else example[0]

        yield read(False), read(True)


def refusing_skip(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """For a dataset whose batches are drawn anew at each pass, and for those made from it."""

    def skip(*_: Any, **__: Any) -> None:
        raise InputError(
            "This dataset makes new batches at each pass, so `take` and `skip` would share pairs. "
            "For a training and a validation part, use `make_dataset(..., validation_split=0.1)`."
        )

    def keeping(method: Callable[..., tf.data.Dataset]) -> Callable[..., tf.data.Dataset]:
        return lambda *args, **kwargs: refusing_skip(method(*args, **kwargs))

    vars(dataset).update({name: keeping(getattr(dataset, name)) for name in _KEEPING}, skip=skip)
    return dataset


def _hash(source: str) -> int:
    """Sources that a tokenizer reads alike count as one."""
    plain = " ".join(unicodedata.normalize("NFC", source).split())
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest())
