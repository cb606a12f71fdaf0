"""TF Serving's predict requests and answers, as JSON."""

import base64
import dataclasses
import functools
import json
from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
import pydantic
import tensorflow as tf
from pydantic import BaseModel, BeforeValidator, Field, create_model

from keras_transformer.exporting.signatures import INPUTS, MAX_ALTERNATIVES
from keras_transformer.generation.options import ContinuingOptions, SearchOptions
from keras_transformer.translation.batches import Row

MAX_BODY_BYTES = 4 * 2**20
MAX_TEXTS = 1024
MAX_INPUT_BYTES = 32_768  # in one text

# The graph checks these too, but a value that it refuses costs a whole batch a second run.
_OPTIONS = dataclasses.fields(SearchOptions) + dataclasses.fields(ContinuingOptions)
_RANGES = {field.name: field.metadata["range"] for field in _OPTIONS}
_RANGES["n"] = 1, MAX_ALTERNATIVES
# What the graph pads its matrices with, by the kind of NumPy type.
_PADDING = {"O": "", "i": -1, "f": float(np.finfo(np.float32).min), "b": False}

Body = TypeVar("Body", bound=BaseModel)


class Refusal(Exception):
    """A request that gets an error status, and `{"error": message}`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Prediction(NamedTuple):
    signature: str
    rows: list[Row]
    by_row: bool  # asked as "instances", so answered as "predictions"


class Base64(BaseModel):
    b64: str


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["b64"]


def _text(value: Any) -> Any:
    try:
        if _is_base64(value):  # TF Serving takes it without its padding, too
            digits = value["b64"] + "=" * (-len(value["b64"]) % 4)
            value = base64.b64decode(digits, validate=True).decode()
        size = len(value.encode()) if isinstance(value, str) else 0
    except (ValueError, TypeError):
        raise ValueError("Not valid Unicode, or not valid base64 of UTF-8") from None
    if size > MAX_INPUT_BYTES:
        raise ValueError(f"The text has {size:,} bytes, but the limit is {MAX_INPUT_BYTES:,}")
    return value


Text = Annotated[pydantic.StrictStr, BeforeValidator(_text, json_schema_input_type=str | Base64)]


@functools.cache
def request_models(signature: str) -> dict[str, type[BaseModel]]:
    """The two forms of a request, by the key that holds its texts."""
    values = {name: _value(name, dtype) for name, dtype in INPUTS[signature].items()}
    columns = {name: _list_of(value) for name, value in values.items()}
    # As in TF Serving, an unknown key is an error in an instance, but not among the columns.
    instance = create_model(f"{signature}_instance", __config__={"extra": "forbid"}, **values)
    forms = {
        "instances": _list_of(_or_bare(instance, values)),
        "inputs": _or_bare(create_model(f"{signature}_columns", **columns), columns),
    }
    name: Any = (str, signature) if signature == "serving_default" else Literal[signature]
    return {
        key: create_model(f"{signature}_with_{key}", signature_name=name, **{key: form})
        for key, form in forms.items()
    }


def _value(name: str, dtype: tf.DType) -> Any:
    if dtype in (tf.string, tf.bool):
        return Text if dtype == tf.string else pydantic.StrictBool
    low, high = _RANGES[name]
    number = int if dtype.is_integer else float
    return Annotated[number, Field(strict=True, ge=number(low), le=number(high))]


def _list_of(item: Any) -> Any:
    return Annotated[list[item], Field(min_length=1, max_length=MAX_TEXTS, fail_fast=True)]


def _or_bare(model: Any, fields: dict[str, Any]) -> Any:
    """A signature's only input may go without its name."""
    if len(fields) > 1:
        return model
    ((name, bare),) = fields.items()

    def named(value: Any) -> Any:
        return value if isinstance(value, dict) and not _is_base64(value) else {name: value}

    return Annotated[model, BeforeValidator(named, json_schema_input_type=model | bare)]


def parse_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None


def validated(model: type[Body], value: Any) -> Body:
    try:
        return model.model_validate(value)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        reason = first["msg"].removeprefix("Value error, ").partition(" or instance of")[0]
        raise Refusal(400, f"In {place:.100}: {reason}.") from None


def parse_request(body: bytes, signatures: Collection[str]) -> Prediction:
    request = parse_json(body)
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise Refusal(400, 'The body must be an object with either "instances" or "inputs".')
    signature = request.get("signature_name", "")
    signature = "serving_default" if signature == "" else signature
    if signature not in list(signatures):
        raise Refusal(400, f'"signature_name" must be one of {", ".join(signatures)}.')

    key = "instances" if "instances" in request else "inputs"
    given = vars(validated(request_models(signature)[key], request))[key]
    if key == "instances":
        return Prediction(signature, list(map(vars, given)), by_row=True)
    columns = vars(given)
    count = len(next(iter(columns.values())))
    for name, values in columns.items():  # as in the graph, an option's one value stands for all
        if len(values) != count and (len(values) != 1 or name not in _RANGES):
            raise Refusal(400, f'"{name}" has {len(values)} values, but there are {count} texts.')
    rows = [{name: x[i % len(x)] for name, x in columns.items()} for i in range(count)]
    return Prediction(signature, rows, by_row=False)


def format_answer(results: list[Row], by_row: bool) -> dict[str, Any]:
    """As in TF Serving, a signature's only output goes without its name."""
    columns = {name: _column([row[name] for row in results]) for name in sorted(results[0])}
    if len(columns) == 1:
        return {"predictions" if by_row else "outputs": next(iter(columns.values()))}
    if not by_row:
        return {"outputs": columns}
    rows = zip(*columns.values(), strict=True)
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def _column(values: list[Any]) -> list[Any]:
    """One output as JSON. A matrix gets the width that this request alone would have given it."""
    if np.ndim(values[0]) == 0:
        return [_plain(value) for value in values]
    padding = _PADDING[values[0].dtype.kind]
    rows = [list(map(_plain, x)) if x.dtype.kind == "O" else x.tolist() for x in values]
    if values[0].dtype.kind == "i":  # alignments, padded to the longest sentence of their batch
        rows = [row[: len(np.trim_zeros(np.array(row) != padding, "b"))] for row in rows]
    width = max(map(len, rows))
    return [row + [padding] * (width - len(row)) for row in rows]


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value.item()
