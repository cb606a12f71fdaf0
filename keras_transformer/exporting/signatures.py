"""The exported graph's interface: its inputs, its limits, and how to call it."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError

DEFAULT_BEAM_SIZE = 4
DEFAULT_LENGTH_PENALTY = 0.6

MAX_INPUT_IDS = 512
MAX_INPUT_BYTES = 32_768  # no more is tokenised; 512 pieces are far fewer bytes
MAX_OUTPUT_IDS = 2048
MAX_BEAM_SIZE = 64
MAX_ALTERNATIVES = 32
MAX_LENGTH_PENALTY = 5
MAX_SEARCH_IDS = 2**21  # in all hypotheses of one call together, which bounds the cache

# Every input is a vector with a value for each text, so that a server can merge requests.
INPUTS: dict[str, dict[str, tf.DType]] = {
    "serving_default": {"text": tf.string},
    "translate": {
        "text": tf.string,
        "beam_size": tf.int32,
        "length_penalty": tf.float32,
        "max_length": tf.int32,  # 0 for the default
        "prefix": tf.string,
        "shortlist": tf.bool,
    },
    "alternatives": {"text": tf.string, "n": tf.int32},
    "score": {"source": tf.string, "target": tf.string},
    "align": {"source": tf.string, "target": tf.string},
}

Signature = Callable[..., dict[str, Any]]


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
