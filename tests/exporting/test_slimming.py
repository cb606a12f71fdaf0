import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_transformer.exporting.slimming import slim_saved_model
from keras_transformer.translation import in_one_thread


class Repetitive(tf.Module):
    def __init__(self):
        self.calls = tf.Variable(0)

    @tf.function(autograph=False)
    def inner(self, x):
        tf.shape(x)[0] * 7
        self.calls.assign_add(1)
        with tf.control_dependencies([tf.constant(2), tf.debugging.assert_positive(x, "negative")]):
            checked = tf.identity(x)
        return checked * tf.constant(2), tf.identity(x), tf.cast(x, tf.float32) / tf.constant(2.0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)
    def outer(self, x):
        double, same, half = self.inner(x)
        total = tf.while_loop(lambda x: x[0] < 50, lambda x: [self.inner(x)[0] + 2], [same])[0]
        return {"a": double, "b": double + 0, "half": half, "total": total, "calls": self.calls + 0}


def graph_in(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def test_a_slimmed_model_has_fewer_nodes_and_the_same_results_effects_and_checks(tmp_path):
    def size():
        return sum(len(f.node_def) for f in graph_in(tmp_path).graph_def.library.function)

    module = Repetitive()
    tf.saved_model.save(module, str(tmp_path), module.outer)
    before, fingerprint = size(), tf.saved_model.experimental.read_fingerprint(str(tmp_path))
    slim_saved_model(tmp_path)
    assert size() < before
    renewed = tf.saved_model.experimental.read_fingerprint(str(tmp_path))
    assert renewed.saved_model_checksum != fingerprint.saved_model_checksum

    meta_graph, config = graph_in(tmp_path), tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    in_one_thread.configure(config)
    in_one_thread.call_directly(meta_graph.graph_def)
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        saver = tf.compat.v1.train.import_meta_graph(meta_graph)
        saver.restore(session, str(tmp_path / "variables" / "variables"))
    definition, loaded = meta_graph.signature_def["serving_default"], tf.saved_model.load(tmp_path)
    fetches = {name: tensor.name for name, tensor in definition.outputs.items()}
    for run in (
        lambda x: session.run(fetches, {definition.inputs["x"].name: x}),
        lambda x: loaded.signatures["serving_default"](x=tf.constant(x)),
    ):
        found = {name: float(tf.squeeze(value)) for name, value in run([5]).items()}
        assert found == {"a": 10, "b": 10, "half": 2.5, "total": 54, "calls": 4}
        with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
            run([-1])
