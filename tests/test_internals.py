"""Each private name in internals.py still exists, and still does what it is used for."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import keras
import pytest

from keras_transformer.support import internals
from keras_transformer.support.internals import OptimizerHooks
from tests.helpers import array, close, tensor


class Probe(OptimizerHooks):
    def update_step(self, gradient, variable, rate):
        self.assign_sub(variable, gradient * self.index_of(variable))

    def update_steps(self, gradients, variables, rate):
        super().update_steps([2 * gradient for gradient in gradients], variables, rate)

    def clipped(self, gradients):
        return [gradient / 4 for gradient in super().clipped(gradients)]

    def decays(self, variable):
        return variable.name == "decayed"


@pytest.mark.parametrize(
    "name",
    [
        "_get_variable_index",
        "_backend_update_step",
        "_clip_gradients",
        "_is_excluded_from_weight_decay",
    ],
)
def test_an_optimizer_has(name):
    assert hasattr(keras.optimizers.Optimizer, name)


def test_keras_calls_the_optimizers_hooks():
    weights = [keras.Variable([8.0], name=name) for name in ("decayed", "kept")]
    Probe(1.0, weight_decay=0.5).apply([tensor([4.0])] * 2, weights)
    close(weights[0], [4.0])
    close(weights[1], [6.0])
    schedule = keras.optimizers.schedules.CosineDecay(1.0, 10)
    assert Probe(schedule).schedule is schedule


def test_graph_of_calls_in_and_layers_in():
    first, second = keras.layers.Dense(2), keras.layers.ReLU()
    model = keras.Sequential([keras.Input((3,)), first, second])
    graph = internals.graph_of(model)
    assert internals.graph_of(graph) is graph and internals.graph_of(first) is None
    (one, _, _, outputs), (other, arguments, _, _) = internals.calls_in(graph)
    assert (one, other) == (first, second) and arguments[0] is outputs[0]
    assert internals.layers_in(keras.layers.TimeDistributed(first)) == [first]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="it is TensorFlow's")
def test_split_no_ops_in_this_thread():
    from tensorflow.python.client import _pywrap_tf_session

    most = ctypes.CDLL(_pywrap_tf_session.__file__)._ZN10tensorflow26GetPerThreadMaxParallelismEv
    with ThreadPoolExecutor(1, initializer=internals.split_no_ops_in_this_thread) as pool:
        assert pool.submit(most).result() == 1 < most()


def test_a_tensor_carries_a_mask_and_a_note():
    x, mask = keras.layers.Masking()(tensor([[[1.0], [0.0]]])), tensor([[True, True]])
    assert array(internals.mask_of(x)).tolist() == [[True, False]]
    assert internals.mask_of(internals.with_mask(x, mask)) is mask
    assert internals.noted(x, "colour") is None
    internals.note(x, "colour", "red")
    assert internals.noted(x, "colour") == "red"


def test_a_layer_can_tell_training_and_a_step_of_fit():
    seen = set()

    def look(x):
        seen.add((internals.is_training(), bool(internals.model_in_step())))
        return x

    model = keras.Sequential([keras.layers.Dense(1), keras.layers.Lambda(look, (1,))])
    model(tensor([[1.0]]), training=True)
    assert seen == {(True, False)}
    model.compile("sgd", "mse")
    model.fit(tensor([[1.0]]), tensor([[1.0]]), verbose=0)
    assert (True, True) in seen and not internals.is_training()


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="is JAX's")
def test_the_tensors_of_one_tracing_by_jax_share_it():
    import jax

    traces = []
    jax.jit(lambda x, y: traces.extend(map(internals.jax_trace, (x, y + 1))))(1.0, 2.0)
    assert traces[0] is traces[1] is not None and internals.jax_trace(tensor(1.0)) is None


def test_a_softmax_notes_its_logits():
    logits = tensor([[1.0, 2.0]])
    noted = internals.logits_of(keras.activations.softmax(logits))
    assert noted is logits or keras.backend.backend() == "jax"  # its arrays may take no attribute


def test_a_symbolic_tensor_knows_its_history():
    inputs, layer = keras.Input((2,)), keras.layers.Dense(1)
    outputs = layer(inputs)
    assert internals.is_wired(outputs) and not internals.is_wired(keras.KerasTensor((2,)))
    assert internals.call_behind(outputs)[0] is layer and internals.users(inputs) == [layer]


def test_a_layer_knows_whether_it_is_recomputed():
    with keras.RematScope("full"):
        inside = keras.layers.Dense(1)
    assert internals.recomputes(inside, abs) and not internals.recomputes(keras.Layer(), abs)


def test_a_metric_has_a_direction():
    assert hasattr(keras.metrics.MeanSquaredError(), "_direction")


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="is TensorFlow's")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_tensorflow_tells_whether_it_traces_for_xla(jit_compile):
    import tensorflow as tf

    assert tf.function(internals.is_tracing_for_xla, jit_compile=jit_compile)() == jit_compile


def test_a_layer_can_keep_something_for_one_outermost_call():
    seen = []

    def look(x):
        seen.append(
            (internals.kept_for_this_call(lambda model: [model]), internals.is_finding_shapes())
        )
        return x

    model = keras.Sequential([keras.layers.Lambda(look, (1,)) for _ in range(2)])
    model.build((None, 1))
    for _ in range(2):
        model(tensor([[1.0]]))
    (first, _), (second, finding), (third, _), _ = seen[-4:]
    assert first == [model] and second is first and third is not first and not finding
    assert internals.kept_for_this_call(list) is None
    keras.layers.Lambda(look)(keras.Input((1,)))
    assert seen[-1][1]


def test_a_dense_layer_has_a_kernel_without_lora_and_can_lose_its_adapters():
    dense = keras.layers.Dense(2)
    dense.build((None, 3))
    kernel = dense.kernel
    dense.enable_lora(1)
    assert internals.kernel_without_lora(dense) is kernel
    internals.remove_lora(dense)
    assert dense.kernel is kernel and len(dense.weights) == 2


def test_a_copy_with_other_parts_leaves_the_layer_alone():
    with keras.RematScope("full"):
        layer = keras.layers.Dense(1, dtype="mixed_bfloat16")
    layer.build((None, 1))
    copy = internals.with_parts(layer, units=2)
    assert (layer.units, copy.units) == (1, 2) and internals.all_layers_in(layer) == [layer]
    assert internals.has_remat_scope(layer) and not internals.has_remat_scope(copy)
    with internals.autocast(layer):
        assert "bfloat16" in str(layer.kernel.value.dtype)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="is TensorFlow's")
def test_a_step_that_keras_wrote_is_told_from_a_users():
    seen = []

    class Own(keras.Sequential):
        def test_step(self, data):
            return {"loss": self.compute_loss(y=data[1], y_pred=self(data[0]))}

    def loss(labels, predictions):
        seen.append(internals.is_only_for_keras_step(predictions))
        return labels - predictions

    for kind in (keras.Sequential, Own):
        model = kind([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(loss=loss, run_eagerly=True)
        model.test_on_batch(keras.ops.ones((1, 1)), keras.ops.ones((1, 1)))
    assert seen == [True, False]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="is TensorFlow's")
def test_a_tape_calls_our_gradient_also_in_a_graph():
    import tensorflow as tf

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = internals.with_gradient(lambda x: (x * x, lambda dy: [7 * dy]), x)
        return tape.gradient(y, x)

    assert slope(tf.ones([])) == tf.function(slope)(tf.ones([])) == 7
