"""Turns the config or the weights of a layer that an earlier release stored into today's.

A stored model answers as it did, since it was trained that way. So where a config lacks one of
these keys, it gets the value that stands for the old behaviour.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from keras_transformer.support.common import Masking

Model = TypeVar("Model")

ZERO_IN_SEQUENCES = "0 in sequences"  # what `ignore_class="auto"` meant to release 0.2.0

_POSITIONS = {"count_padding": True}  # 0.1.0 counted positions from a row's first place
_MASKS = {"masking": Masking.AS_KERAS}

_AS_IT_WAS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("PositionalEncoding", "MultiHeadAttention"), _POSITIONS | _MASKS),
    **dict.fromkeys(("EncoderBlock", "DecoderBlock", "Encoder", "Decoder"), _MASKS),
    **dict.fromkeys(("BahdanauAttention", "LuongAttention"), _MASKS),
    **dict.fromkeys(("Transformer", "RecurrentSeq2Seq"), _POSITIONS),
}


def keys_for(cls: type) -> dict[str, Any]:
    """What a stored config of `cls`, which may be a user's subclass, must say to be today's."""
    ours = (base for base in cls.__mro__ if base.__module__.startswith("keras_transformer."))
    return _AS_IT_WAS.get(next(ours).__name__, {})


def upgrade(cls: type, config: dict[str, Any]) -> dict[str, Any]:
    # Every stored config has a name and a dtype. One without is a caller's own, or a subclass's.
    if not {"name", "dtype"} <= config.keys():
        return dict(config)
    config = dict(config)
    if "check_mask" in config:
        config["masking"] = take_masking(config)
    return keys_for(cls) | config


def take_masking(arguments: dict[str, Any]) -> Masking:
    """Remove it from a layer's arguments. Release 0.2.0 stored `check_mask` in its place."""
    checked = arguments.pop("check_mask", None)
    older = {None: Masking.STRICT, True: Masking.LENIENT, False: Masking.AS_KERAS}[checked]
    return Masking(arguments.pop("masking", older))


def masking_of_weights(store: Any) -> Masking:
    has_it = "masking" in list(store.keys())
    return Masking(int(np.array(store["masking"]))) if has_it else Masking.LENIENT


def with_any_end_id(make: Callable[[dict[str, Any]], Model], config: dict[str, Any]) -> Model:
    """`make(config)`, also for a model that pads with its end id, which is now refused."""
    end_id = config.get("end_id", 3)
    if end_id is None or end_id != config.get("pad_id", 0):
        return make(config)
    model: Any = make(config | {"end_id": int(not end_id)})
    model.end_id = end_id
    return model


def packed_ids_key(batch: Mapping[str, Any], prefix: str) -> str:
    """A stored Functional model may hand ours the ids without "packed_" in their name."""
    return f"{prefix}ids" if f"{prefix}ids" in batch else f"packed_{prefix}ids"


def upgrade_objective(config: dict[str, Any]) -> dict[str, Any]:
    """For a loss or a metric. Today's configs leave "auto" out."""
    is_old = config.get("ignore_class") == "auto" and "name" in config
    return config | {"ignore_class": ZERO_IN_SEQUENCES} if is_old else config


def upgrade_muon(config: dict[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 stored the output layer's name, which loading may change.

    None stands for the last matrix, if no layer has one of the stored names.
    """
    return {"exclude_last_matrix": None} | config


def upgrade_tokenizer(config: dict[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 read every text as one line, and called the metadata "facts"."""
    config = {"one_line": True} | config
    config.setdefault("metadata", config.pop("facts", None))
    return config


def upgrade_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 also stored evidence for a guess at the task, and the guess itself."""
    known = {k: v for k, v in stored.items() if k not in ("with_words", "needs_prefix")}
    known.setdefault("prose", known.pop("pairs_are_prose", None))
    return known


def metadata_of_export(description: Any) -> dict[str, Any]:
    """An export of format 1 keeps its decision on prose, which its tokenizer does not hold."""
    return {"prose": description.prose} if description.format_version == 1 else {}
