"""Reading what a caller hands to `beam_search` and `generate`, and refusing what cannot be used."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import keras
import numpy as np

from keras_transformer.generation.memo import memoized
from keras_transformer.models.adapters import adapt
from keras_transformer.models.adapters.special_ids import NO_ID, SpecialId
from keras_transformer.models.decodable import Decodable
from keras_transformer.support.common import Shape

Auto = Literal["auto"]
Rows = Sequence[np.ndarray]


def read_rows(name: str, inputs: Any) -> Rows:
    """An array, a tensor (ragged or not) or a list of sequences, as an array for each row."""
    if isinstance(inputs, _Ragged):
        inputs = inputs.to_list()
    if keras.ops.is_tensor(inputs):
        inputs = keras.ops.convert_to_numpy(inputs)
    if not isinstance(inputs, list | tuple):
        inputs = np.asarray(inputs)
    if isinstance(inputs, np.ndarray) and inputs.ndim == 0:
        raise ValueError(
            f"`{name}` must be a batch of rows of ids, but is {inputs.tolist()!r:.60}."
        )
    rows = [keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) else x for x in inputs]
    if not rows:
        raise ValueError(f"`{name}` must be (batch, length), but has no rows.")
    return [_numbers(f"Row {index} of `{name}`", row) for index, row in enumerate(rows)]


def adapted(model: Any, rows: Rows, **given: SpecialId) -> Decodable:
    """The model as decoding needs it, given the first input that it is to read."""
    ids: dict[str, Any] = {
        name: value if value in ("auto", None) else whole_number(name, value, -(name == "pad_id"))
        for name, value in given.items()
    }
    features = None if _are_ids(rows) else rows[0].shape
    key = "adapter", *ids.items(), features and len(features)
    return memoized(model, key, lambda: adapt(model, **ids, features=features))


def require_own_ids(model: Any, **given: SpecialId) -> None:
    for name, value in given.items():
        own = getattr(model, name)
        if value not in ("auto", own, None if own == NO_ID else own):
            raise ValueError(f"`{name}` is {value}, but the model has its own, {own}. Omit it.")


def batches(rows: Rows, model: Decodable) -> list[list[int]]:
    """The places of the rows that may be padded to one length: mostly, all of them."""
    lengths = {len(row) for row in rows}
    if len(lengths) == 1 or model.may_be_padded:
        return [list(range(len(rows)))]
    return [[i for i, row in enumerate(rows) if len(row) == length] for length in sorted(lengths)]


def in_order(results: Sequence[np.ndarray], places: list[list[int]], filler: Any) -> np.ndarray:
    """One array from the results of `batches`, whose rows of ids are filled up to one length."""
    rows = [row for result in results for row in result]
    joined = padded(rows, filler) if rows[0].ndim else np.array(rows)
    return joined[np.argsort(np.concatenate(places))]


def read_source(name: str, rows: Rows, model: Decodable) -> tuple[np.ndarray, bool]:
    """The rows as one array, padded at the end, and whether they are ids rather than features."""
    if model.source_dim is not None if model.declares_source else not _are_ids(rows):
        return _features(name, rows, model.source_dim), False
    check_ids(name, rows, model)
    ids = padded(rows, model.pad_id or 0).astype("int32")
    if not ids.size:
        raise ValueError(f"`{name}` must be (batch, length), not {ids.shape}.")
    limit = model.max_source_length
    if limit and (beyond := (ids[:, limit:] != model.pad_id).any(axis=1)).any():
        raise ValueError(
            f"Row {beyond.argmax()} of `{name}` is longer than the model's {limit} positions."
        )
    return ids[:, :limit], True


def check_ids(name: str, rows: Rows, model: Decodable) -> None:
    size, pad_id = model.vocabulary_size, None if model.has_source else model.pad_id
    for index, row in enumerate(rows):
        if not _are_ids([row]):
            raise ValueError(
                f"The model reads ids, so `{name}` must be (batch, length) of whole numbers, but "
                f"row {index} is {row.dtype} of shape {row.shape}."
            )
        outside = row[((row < 0) | (row >= (size or 2**31))) & (row != pad_id)]
        if outside.size:
            ids = f"run from 0 to {size - 1}" if size else "start at 0"
            raise ValueError(f"Row {index} of `{name}` holds {outside[0]}, but the ids {ids}.")


def padded(rows: Rows, value: int, length: int = 0) -> np.ndarray:
    """The rows, filled up at their ends to the longest's length, and to at least `length`."""
    shape = len(rows), max(length, *map(len, rows)), *rows[0].shape[1:]
    array = np.full(shape, value, np.result_type(*{row.dtype for row in rows}))
    for into, row in zip(array, rows, strict=True):
        into[: len(row)] = row
    return array


def whole_number(name: str, value: Any, least: int) -> int:
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (least <= number < 2**31 and number.is_integer()):
        raise ValueError(f"`{name}` must be a whole number of at least {least}, but is {value!r}.")
    return int(number)


@runtime_checkable
class _Ragged(Protocol):
    def to_list(self) -> list[Any]: ...


def _numbers(where: str, row: Any) -> np.ndarray:
    if isinstance(row, str | bytes):
        raise ValueError(f"{where} is text. Turn it into ids first, with `tokenizer.encode`.")
    array = np.asarray(row.tolist() if isinstance(row, np.ndarray) and row.dtype == object else row)
    if array.ndim == 0:
        raise ValueError(f"{where} is {row!r}, but the shape must be (batch, length).")
    if array.dtype.kind in "OSU" or not np.isfinite(array).all():
        raise ValueError(f"{where} holds something that is not a finite number.")
    return array


def _are_ids(rows: Rows) -> bool:
    return all(row.ndim == 1 and (row.dtype.kind in "iu" or not (row % 1).any()) for row in rows)


def _features(name: str, rows: Rows, width: int | None) -> np.ndarray:
    shapes: set[Shape] = {row.shape[1:] for row in rows}
    if len(shapes) > 1 or width not in (None, rows[0].shape[-1]):
        raise ValueError(
            f"The model reads features{f' of width {width}' if width else ''}, but the rows of "
            f"`{name}` have shapes such as {rows[0].shape} and {rows[-1].shape}."
        )
    features = padded(rows, 0)
    return features.astype(keras.config.floatx()) if features.dtype == "float64" else features
