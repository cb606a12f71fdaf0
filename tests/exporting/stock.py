"""What TF Serving needs of a SavedModel, as far as that can be told without it."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

LINKED = set(re.sub("#.*", "", Path(__file__).with_name("serving_ops.txt").read_text()).split())


def unlisted_ops(graph):
    """The ops of a `GraphDef` that serving_ops.txt does not allow, as they would stand there."""

    def entry(node):
        keys = sorted(key for key in node.attr if key.endswith(("encoding", "normalization_form")))
        values = [f"{key}={node.attr[key].s.decode()}" for key in keys if node.attr[key].s]
        return f"{node.op}({','.join(values)})" if values else node.op

    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    return set(map(entry, nodes)) - LINKED


def checked_graph(path):
    """An export's `MetaGraphDef`, once the server is known to have all that it needs."""
    meta = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]
    unlisted = unlisted_ops(meta.graph_def)
    assert not unlisted, f"serving_ops.txt lacks {sorted(unlisted)}"
    functions = meta.graph_def.library.function
    assert not [f for f in functions if "_XlaMustCompile" in f.attr and f.attr["_XlaMustCompile"].b]
    return meta


def served(path, model):
    """Check the export, load it as the server does, and return a caller of its signatures."""
    stored = tf.train.list_variables(str(path / "variables" / "variables"))
    floats = sum(np.prod(shape) for _, shape in stored)
    assert floats == pytest.approx(model.count_params(), rel=0.01)

    for name, signature in checked_graph(path).signature_def.items():
        for output in signature.outputs.values() if not name.startswith("__") else ():
            assert output.tensor_shape.dim[0].size == -1
            assert tf.as_dtype(output.dtype) in (tf.string, tf.float32, tf.int32, tf.bool)

    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def

    def run(name, /, **inputs):
        feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
        assert len(feeds) == len(signatures[name].inputs)
        found = session.run({key: x.name for key, x in signatures[name].outputs.items()}, feeds)
        return {
            key: [text.decode() for text in x] if x.dtype == object and x.ndim == 1 else x.tolist()
            for key, x in found.items()
        }

    for record in tf.data.TFRecordDataset(path / "assets.extra" / "tf_serving_warmup_requests"):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(values) for name, values in request.inputs.items()}
        run(request.model_spec.signature_name, **inputs)
    return run
