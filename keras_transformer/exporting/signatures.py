"""The exported graph's interface: its inputs, its limits, and how to call it."""

import dataclasses
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.generation.options import ContinuingOptions, SamplingOptions, SearchOptions

MAX_TEXT_BYTES = 2**20
MAX_INPUT_IDS = 512  # in what a model is given at once: a sentence of prose, or else a whole text
MAX_ALTERNATIVES = 32
MAX_SEARCH_IDS = 2**21  # `max_length` times `beam_size`, summed over one call

_DTYPES = {int: tf.int32, float: tf.float32, str: tf.string, bool: tf.bool}
MAX_OUTPUT_IDS: int = SearchOptions.__dataclass_fields__["max_length"].metadata["range"][1]
UNSIZED_OUTPUT_IDS = 256  # the default cap, where no source text suggests a length


def _inputs(options: Any) -> dict[str, tf.DType]:
    return {field.name: _DTYPES[type(field.default)] for field in dataclasses.fields(options)}


# Every input is a vector with a value for each text, so that a server can merge requests.
INPUTS: dict[str, dict[str, tf.DType]] = {
    "serving_default": {"text": tf.string},
    "translate": {"text": tf.string} | _inputs(SearchOptions),
    "alternatives": {"text": tf.string, "n": tf.int32},
    "score": {"source": tf.string, "target": tf.string},
    "align": {"source": tf.string, "target": tf.string},
    "generate": {"text": tf.string} | _inputs(SamplingOptions),
    "continue": {"text": tf.string} | _inputs(ContinuingOptions),
    "chat": {"text": tf.string} | _inputs(ContinuingOptions),
    "classify_pair": {"text": tf.string, "pair": tf.string},
}

Signature = Callable[..., dict[str, Any]]


def specs(inputs: Mapping[str, tf.DType]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None], dtype, name) for name, dtype in inputs.items()]


def traced(
    functions: Mapping[str, Signature], text: tf.TensorSpec | None = None
) -> dict[str, Signature]:
    """Each signature's function as a graph. `text` describes what stands in place of the texts."""

    def trace(name: str) -> Signature:
        first, *rest = specs(INPUTS[name])
        return tf.function(functions[name], input_signature=[text or first, *rest], autograph=False)

    return {name: trace(name) for name in functions}


def call(
    signatures: Mapping[str, Signature], name: str, inputs: Mapping[str, Sequence[Any]]
) -> dict[str, np.ndarray]:
    """Run a signature on lists of values. Input that the graph refuses raises `InputError`."""
    arrays = {key: _array(key, inputs[key], dtype) for key, dtype in INPUTS[name].items()}
    try:
        outputs = signatures[name](**arrays)
    except tf.errors.InvalidArgumentError as error:
        if refusal := re.search(r"assertion failed: \[(.*?)\]", error.message):
            raise InputError(refusal[1]) from None
        raise
    return {key: np.asarray(value) for key, value in outputs.items()}


def _array(name: str, values: Sequence[Any], dtype: tf.DType) -> np.ndarray:
    try:
        if dtype == tf.string:
            return np.array([v if isinstance(v, bytes) else v.encode() for v in values], object)
        if dtype == tf.int32:  # a larger number would wrap round into the valid range
            values = [min(max(operator.index(value), dtype.min), dtype.max) for value in values]
        return np.array(values, dtype.as_numpy_dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"`{name}` must hold valid values of type {dtype.name}.") from error
