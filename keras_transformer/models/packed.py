"""The dict that `make_dataset` gives a model, in which a row holds several texts."""

from collections.abc import Mapping
from typing import Any

from keras_transformer.compat.configs import packed_ids_key
from keras_transformer.layers.keras_support.stacks import ADDED_POSITIONS
from keras_transformer.layers.masks import Tokens
from keras_transformer.support.common import Tensor


def unpack(
    batch: Mapping[str, Any], prefix: str, positions: str | None = None
) -> tuple[Tensor, Tokens]:
    """The ids of one side, and where they stand. Segments count from 1, and 0 is padding."""
    needed = [packed_ids_key(batch, prefix), f"{prefix}segments"]
    if not all(key in batch for key in needed):
        form = "`(source_ids, target_ids)`" if prefix else "ids"
        raise ValueError(
            f"A dict stands for packed rows, and needs the keys {needed}, but this one has "
            f"{list(batch)}. For rows that hold one text each, pass {form} with no dict."
        )
    ids, segments = (batch[key] for key in needed)
    # Other kinds of `positions` need only distances, which packing leaves as they are.
    given = batch.get(f"{prefix}positions") if positions in ADDED_POSITIONS else None
    return ids, Tokens(segments > 0, segments, given)
