"""TF Serving's predict requests and answers, as JSON."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.exporting.signatures import INPUTS
from keras_transformer.translation.batches import Row

MAX_BODY_BYTES = 4 * 2**20
MAX_TEXTS = 1024
MAX_INPUT_BYTES = 32_768  # in one text

_JSON_TYPES = {
    tf.string: ("a string", (str,)),
    tf.int32: ("an integer", (int,)),
    tf.float32: ("a number", (int, float)),
    tf.bool: ("true or false", (bool,)),
}
# What the graph pads its matrices with, by the kind of NumPy type.
_PADDING = {"O": "", "i": -1, "f": float(np.finfo(np.float32).min), "b": False}


class Refusal(Exception):
    """A request that gets an error status, and `{"error": message}`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Prediction(NamedTuple):
    signature: str
    rows: list[Row]
    by_row: bool  # asked as "instances", so answered as "predictions"


def parse_request(body: bytes) -> Prediction:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise Refusal(400, 'The body must be an object with either "instances" or "inputs".')
    signature = request.get("signature_name", "")
    if (
        not isinstance(signature, str)
        or (signature := signature or "serving_default") not in INPUTS
    ):
        raise Refusal(400, f'"signature_name" must be one of {", ".join(INPUTS)}.')

    types, by_row = INPUTS[signature], "instances" in request
    if by_row:
        rows = [_named(item, signature) for item in _batch(request["instances"], "instances")]
    else:
        columns = {
            name: _batch(values, name)
            for name, values in _named(request["inputs"], signature).items()
        }
        count = len(columns[next(iter(types))])
        for name, values in columns.items():  # as in the graph, one value may stand for all
            if len(values) != count and (len(values) != 1 or name == "target"):
                raise Refusal(
                    400, f'"{name}" has {len(values)} values, but there are {count} texts.'
                )
        rows = [
            {name: values[i % len(values)] for name, values in columns.items()}
            for i in range(count)
        ]
    rows = [{name: _value(name, row[name], dtype) for name, dtype in types.items()} for row in rows]
    return Prediction(signature, rows, by_row)


def format_answer(results: list[Row], by_row: bool) -> dict[str, Any]:
    """As in TF Serving, a signature's only output goes without its name."""
    columns = {name: _column([row[name] for row in results]) for name in sorted(results[0])}
    if len(columns) == 1:
        return {"predictions" if by_row else "outputs": next(iter(columns.values()))}
    if not by_row:
        return {"outputs": columns}
    rows = zip(*columns.values(), strict=True)
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def _batch(values: Any, name: str) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise Refusal(400, f'"{name}" must be a list with at least one value.')
    if len(values) > MAX_TEXTS:
        raise Refusal(400, f'"{name}" has {len(values):,} values, but the limit is {MAX_TEXTS:,}.')
    return values


def _named(item: Any, signature: str) -> dict[str, Any]:
    names = list(INPUTS[signature])
    if not isinstance(item, dict) or _is_base64(item):
        item = {names[0]: item}
    if set(item) != set(names):
        raise Refusal(400, f"{signature} takes exactly these inputs: {', '.join(names)}.")
    return item


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["b64"]


def _value(name: str, value: Any, dtype: tf.DType) -> Any:
    description, types = _JSON_TYPES[dtype]
    if type(value) not in types and not (dtype == tf.string and _is_base64(value)):
        raise Refusal(400, f'Each "{name}" must be {description}.')
    if dtype != tf.string:
        return value
    try:
        text = (
            value.encode()
            if isinstance(value, str)
            else base64.b64decode(value["b64"], validate=True)
        )
        decoded = text.decode()
    except (ValueError, TypeError):
        raise Refusal(
            400, f'A "{name}" is not valid Unicode, or not valid base64 of UTF-8.'
        ) from None
    if len(text) > MAX_INPUT_BYTES:
        raise Refusal(
            400, f'A "{name}" has {len(text):,} bytes, but the limit is {MAX_INPUT_BYTES:,}.'
        )
    return decoded


def _column(values: list[Any]) -> list[Any]:
    """One output as JSON. A matrix gets the width that this request alone would have given it."""
    if np.ndim(values[0]) == 0:
        return [_plain(value) for value in values]
    padding = _PADDING[values[0].dtype.kind]
    rows = [[_plain(value) for value in row] for row in values]
    if values[0].dtype.kind == "i":  # alignments, padded to the longest sentence of their batch
        rows = [[word for word in row if word != padding] for row in rows]
    width = max(map(len, rows))
    return [row + [padding] * (width - len(row)) for row in rows]


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value.item()
