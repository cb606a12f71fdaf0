"""The pad, start and end ids of a user's own model: its own word, and else the caller's."""

from typing import Any, Literal, NamedTuple, Self

import keras

from keras_transformer.layers import TokenEmbedding
from keras_transformer.layers.keras_support.graphs import unfold
from keras_transformer.models.attention_maps import named_layers

SpecialId = int | Literal["auto"] | None
NO_ID = -1  # stands for a pad id or an end id where there is none, since no model writes it
_PAD, _START, _END = 0, 2, 3  # those of `Tokenizer.train`


class SpecialIds(NamedTuple):
    pad: int | None
    start: int | None
    end: int | None
    assumed: frozenset[str]  # those of the three that nobody has declared
    reads_zero: bool  # whether the model plainly takes id 0 for a token like any other

    def for_language_model(self) -> Self:
        """It needs no special id. So `Tokenizer`'s are assumed only if it may pad as that does."""
        ids = self
        if "pad" in ids.assumed and ids.reads_zero:
            ids = ids._replace(pad=None, assumed=ids.assumed - {"pad"})
        if ids.pad == _PAD:
            return ids
        return ids._replace(
            start=None if "start" in ids.assumed else ids.start,
            end=None if "end" in ids.assumed else ids.end,
        )


def resolve(model: keras.Model, pad: SpecialId, start: SpecialId, end: SpecialId) -> SpecialIds:
    """The model's attributes come first, then what its embeddings mask, and then the arguments.

    An embedding that masks nothing leaves the pad id to the caller, whose tokenizer may have one.
    """
    layers = [layer for layer, _ in named_layers(model)]
    masked = {x.pad_id for x in layers if isinstance(x, TokenEmbedding)}
    masked |= {0 for x in layers if isinstance(x, keras.layers.Embedding) and x.mask_zero}
    if len(masked - {None}) == 1:
        (pad,) = masked - {None}
    elif masked == {None} and pad == "auto":
        pad = None
    given = {"pad": pad, "start": start, "end": end}
    ids: dict[str, Any] = {
        name: getattr(model, f"{name}_id", value) for name, value in given.items()
    }
    assumed = frozenset(name for name, value in ids.items() if value == "auto")
    usual = {"pad": _PAD, "start": _START, "end": _END}
    ids |= {name: usual[name] for name in assumed}
    return SpecialIds(ids["pad"], ids["start"], ids["end"], assumed, _only_looks_ids_up(model))


def _only_looks_ids_up(model: keras.Model) -> bool:
    if (graph := unfold(model)) is None:
        return False
    inputs, calls, _ = graph
    readers = (call.operation for call in calls if set(inputs).intersection(call.inputs))
    return all(type(reader) is keras.layers.Embedding for reader in readers)
