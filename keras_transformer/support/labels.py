"""The names of a model's classes or tags, and what BIO tags say of spans."""

import re
from typing import Any, NamedTuple, Self

from keras_transformer.errors import InputError

OUTSIDE = -1  # the kind of the tag "O"


def label_names(labels: Any) -> list[str]:
    """In the order of a model's outputs. A set has none, and a dict's may not be that."""
    is_sequence = hasattr(labels, "__len__") and not isinstance(
        labels, str | set | frozenset | dict
    )
    names = list(map(str, labels)) if is_sequence else []
    if not names or len(set(names)) < len(names):
        raise InputError(f"`labels` must be a list of different names, but is {labels!r:.80}.")
    return names


class Tags(NamedTuple):
    """ "B-X" begins a span of the kind X, and "I-X" or a bare "X" goes on with one. "O" is none."""

    kinds: list[str]
    kind: list[int]  # each tag's, as an index
    begins: list[bool]

    @classmethod
    def of(cls, labels: Any) -> Self:
        names = label_names(labels)
        begins = [name.startswith("B-") for name in names]
        if any(begins) and (others := [name for name in names if re.match("[ESLU]-", name)]):
            raise InputError(f'Tags must be "O", "B-…" or "I-…", but there is {others[0]!r}.')
        own = [None if name == "O" else re.sub("^[BI]-", "", name) for name in names]
        kinds = list(dict.fromkeys(kind for kind in own if kind is not None))
        return cls(kinds, [OUTSIDE if kind is None else kinds.index(kind) for kind in own], begins)
