import tensorflow as tf

from keras_transformer.exporting.slimming import slim


@tf.function(autograph=False)
def repeated_constants(x):
    with tf.control_dependencies([tf.constant(2)]):
        shifted = x + tf.constant(2)
    return shifted * tf.constant(2), tf.constant(2), tf.cast(x, tf.float32) / tf.constant(2.0)


def test_a_slimmed_graph_has_fewer_constants_and_the_same_results():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.int32, [])
        outputs = [output.name for output in repeated_constants(x)]
        meta_graph = tf.compat.v1.train.export_meta_graph()
    (function,) = meta_graph.graph_def.library.function

    def constants():
        return sum(node.op == "Const" for node in function.node_def)

    before = constants()
    slim(meta_graph)
    assert constants() < before
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(meta_graph.graph_def, name="")
        assert session.run(outputs, {x.name: 5}) == [14, 2, 2.5]
