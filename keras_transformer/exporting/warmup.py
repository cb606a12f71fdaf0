"""The requests that TF Serving runs before it reports a version ready."""

import dataclasses
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_transformer.decoding.options import SearchOptions
from keras_transformer.exporting.signatures import INPUTS

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
_TEXT = "A dog runs."


def warmup_requests(has_attention: bool) -> dict[str, dict[str, list[object]]]:
    """A model without attention refuses "align", and one failed request fails the whole load."""
    values = dataclasses.asdict(SearchOptions()) | {"n": SearchOptions.beam_size}
    return {
        signature: {name: [values.get(name, _TEXT)] for name in inputs}
        for signature, inputs in INPUTS.items()
        if has_attention or signature != "align"
    }


def write_warmup_requests(saved_model: Path, has_attention: bool) -> None:
    path = saved_model / WARMUP_FILE
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in warmup_requests(has_attention).items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, values in inputs.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString())
