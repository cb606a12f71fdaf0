"""The parts of /openapi.json that FastAPI cannot infer, since `protocol` reads the body itself."""

from typing import Any

import tensorflow as tf

from keras_transformer.exporting.signatures import INPUTS
from keras_transformer.server.protocol import MAX_TEXTS

_TYPES = {tf.string: "string", tf.int32: "integer", tf.float32: "number", tf.bool: "boolean"}


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _list(item: Any) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": 1, "maxItems": MAX_TEXTS}


def _requests() -> list[dict[str, Any]]:
    forms = [_object(**{key: _list({"type": "string"})}) for key in ("instances", "inputs")]
    for signature, inputs in INPUTS.items():
        name = {"const": signature}
        values = {key: {"type": _TYPES[dtype]} for key, dtype in inputs.items()}
        columns = {key: _list(value) for key, value in values.items()}
        forms.append(_object(signature_name=name, instances=_list(_object(**values))))
        forms.append(_object(signature_name=name, inputs=_object(**columns)))
    return forms


PREDICT_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"anyOf": _requests()}}},
    }
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": reason,
        "content": {"application/json": {"schema": _object(error={"type": "string"})}},
    }
    for status, reason in {
        400: "The request is malformed, or a value is out of range",
        404: "No such model or version",
        413: "The body is too large",
        503: "The queue is full",
    }.items()
}
