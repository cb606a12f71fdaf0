"""The requests that TF Serving runs before it reports a version ready."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_transformer.decoding.options import SamplingOptions, SearchOptions
from keras_transformer.exporting.signatures import INPUTS

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
_TEXT = "a"  # one failed request fails the whole load, and some models take very few pieces
_VALUES = dataclasses.asdict(SearchOptions()) | dataclasses.asdict(SamplingOptions())
_VALUES |= {"n": SearchOptions.beam_size, "max_length": 8}


def warmup_requests(signatures: Iterable[str]) -> dict[str, dict[str, Any]]:
    return {name: {key: [_VALUES.get(key, _TEXT)] for key in INPUTS[name]} for name in signatures}


def write_warmup_requests(
    saved_model: Path, signatures: Iterable[str], features: np.ndarray | None = None
) -> None:
    """`features` stand in for the text, for a model that reads those."""
    path = saved_model / WARMUP_FILE
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in warmup_requests(signatures).items():
            if features is not None:
                del inputs["text"]
                inputs["features"] = features
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, values in inputs.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString())
