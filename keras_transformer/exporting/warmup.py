"""The requests that TF Serving runs before it reports a version ready."""

from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
_TEXT = "A dog runs."

# A model without attention refuses "align", and a failed warm-up request fails the whole load.
WARMUP_REQUESTS: dict[str, dict[str, list[object]]] = {
    "serving_default": {"text": [_TEXT]},
    "translate": {
        "text": [_TEXT],
        "beam_size": [4],
        "length_penalty": [0.6],
        "max_length": [0],
        "prefix": [""],
        "shortlist": [False],
    },
    "alternatives": {"text": [_TEXT], "n": [4]},
    "score": {"source": [_TEXT], "target": [_TEXT]},
}


def write_warmup_requests(saved_model: Path) -> None:
    path = saved_model / WARMUP_FILE
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in WARMUP_REQUESTS.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, values in inputs.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(log.SerializeToString())
