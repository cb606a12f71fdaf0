"""The private names of Keras and TensorFlow that the package relies on. They stand nowhere else.

Each has its reason here, and a test in tests/test_internals.py that fails by name if it changes.
"""

import ctypes
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar, cast

import keras
from keras.src.backend.common import global_state, masking, symbolic_scope, tensor_attributes
from keras.src.backend.common.autocast_scope import AutocastScope, get_autocast_scope
from keras.src.models import Functional

from keras_transformer.support.common import Tensor

Value = TypeVar("Value")
Gradient = Callable[[Tensor], Sequence[Tensor]]  # from an output's to each input's


def mask_of(x: Tensor) -> Tensor | None:
    """The mask that Keras carries beside a tensor. Only a layer's `call` is handed it."""
    return masking.get_keras_mask(x)


def with_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x`, now carrying `mask`. `compute_mask` cannot see a call's other arguments."""
    masking.set_keras_mask(x, mask)
    return x


def note(x: Tensor, name: str, value: Any) -> None:
    """Keep `value` beside a tensor, as Keras keeps a mask. JAX's tensors take no attribute."""
    tensor_attributes.set_tensor_attr(x, f"_noted_{name}", value)


def noted(x: Tensor | None, name: str) -> Any:
    return None if x is None else tensor_attributes.get_tensor_attr(x, f"_noted_{name}")


def is_training() -> bool:
    """Whether a layer that is running was called with `training=True`."""
    context = global_state.get_global_attribute("current_call_ctx")
    return context is not None and context.get_value("training") is True


def outermost_layer() -> keras.Layer | None:
    """The layer or model whose call is running, and which no other has called."""
    context = global_state.get_global_attribute("current_call_ctx")
    return None if context is None else context.entry_layer


def kept_for_this_call(make: Callable[[keras.Layer], Value]) -> Value | None:
    """`make(outermost_layer())`, made once in each outermost call; or None, outside of any."""
    if (context := global_state.get_global_attribute("current_call_ctx")) is None:
        return None
    if context.get_value("kept") is None:
        context.set_value("kept", make(context.entry_layer))
    return context.get_value("kept")


def is_finding_shapes() -> bool:
    """Whether Keras runs layers on shapes alone, without masks, as it does to build them."""
    return bool(symbolic_scope.in_symbolic_scope())


def autocast(layer: keras.Layer) -> AbstractContextManager[Any]:
    """Within this, variables are read in the layer's precision, as within an ordinary `call`."""
    casts = layer.compute_dtype != layer.variable_dtype or get_autocast_scope() is not None
    return AutocastScope(layer.compute_dtype) if casts else nullcontext()


def model_in_step() -> keras.Model | None:
    """The model whose step of `fit` or `evaluate`, as Keras wrote it, is among the callers."""
    steps = {"one_step_on_data", "train_step", "test_step"}
    return next((f.f_locals["self"] for f in _keras_callers() if f.f_code.co_name in steps), None)


def is_only_for_keras_step(x: Tensor) -> bool:
    """Whether Keras's own step is running, and no tape but its own has seen `x`."""
    from tensorflow.python.ops.gradients_util import PossibleTapeGradientTypes

    orders = {"test_step": 0, "train_step": 1}
    steps = (frame.f_code.co_name for frame in _keras_callers())
    order = next((orders[step] for step in steps if step in orders), -1)
    return bool(PossibleTapeGradientTypes([x]) <= order)


def without_autograph(called: Value) -> Value:
    """For a function, or a class with `__call__`. AutoGraph warns of what it cannot rewrite.

    This is what `do_not_convert` marks, without importing TensorFlow on another backend.
    """
    cast(Any, called).autograph_info__ = None
    return called


CONVERTING: ContextVar[str | None] = ContextVar("converting", default=None)  # in our own `export`


def converter() -> str | None:
    """The format, "onnx" or "litert", that is being traced for. `model.export` tells no layer."""
    if format := CONVERTING.get():
        return format
    callers = {frame.f_code.co_name for frame in _keras_callers()}
    return next((name for name in ("onnx", "litert") if f"export_{name}" in callers), None)


def _keras_callers() -> Iterator[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return (f for f in frames if str(f.f_globals.get("__name__")).startswith("keras."))


def jax_has_flash(query: Tensor, key: Tensor) -> bool:
    """Whether cuDNN takes these. Where it does not, Keras builds the whole matrix in silence."""
    from keras.src.backend.jax.ops import nn

    return bool(nn._can_use_flash_attention(query, key, key, None))


def logits_of(probabilities: Tensor) -> Tensor | None:
    """What Keras's softmax was given, which it notes on its result for its own losses."""
    return getattr(probabilities, "_keras_logits", None)


def call_behind(x: keras.KerasTensor) -> tuple[keras.Operation, Sequence[Any], dict[str, Any]]:
    """The layer or op that made a symbolic tensor, and its arguments. An input has none."""
    operation, index, _ = x._keras_history
    arguments = operation._inbound_nodes[index].arguments
    return operation, arguments.args, arguments.kwargs


def users(x: keras.KerasTensor) -> list[keras.Operation]:
    """The layers and ops that a symbolic tensor has been handed to so far."""
    nodes = x._keras_history.operation._outbound_nodes
    return [node.operation for node in nodes if any(x is y for y in node.input_tensors)]


def is_wired(x: object) -> bool:
    """Whether `x` is a tensor of a Functional model, and not one made only to find a shape."""
    return isinstance(x, keras.KerasTensor) and hasattr(x, "_keras_history")


def graph_of(operation: keras.Operation) -> keras.Function | None:
    """The graph that a Functional or a Sequential model runs, unless it has a `call` of its own."""
    if isinstance(operation, keras.Sequential) and type(operation).call is keras.Sequential.call:
        return operation._functional
    return operation if type(operation).call is Functional.call else None


def calls_in(graph: keras.Function) -> Iterator[tuple[keras.Operation, Any, Any, list[Any]]]:
    """Each call's operation, arguments, keyword arguments and outputs, in the order they run.

    `clone_model` shows them too, but only by wiring the user's layers a second time.
    """
    for _, nodes in sorted(graph._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if not node.is_input:
                yield node.operation, node.arguments.args, node.arguments.kwargs, node.outputs


def layers_in(layer: keras.Layer) -> list[keras.Layer]:
    """A layer's own parts. Only a model lists them in public."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def all_layers_in(layer: keras.Layer) -> list[keras.Layer]:
    """A layer, and its parts at any depth."""
    return list(layer._flatten_layers())


def with_parts(layer: keras.Layer, cls: type | None = None, **parts: Any) -> Any:
    """A shallow copy for inference, with other parts. Keras lets no built layer gain any."""
    copy: Any = object.__new__(cls or type(layer))
    vars(copy).update(vars(layer), _remat_mode=None, activity_regularizer=None, **parts)
    return copy


def name_keywords(layer: keras.Layer, *names: str) -> None:
    """Tell Keras that `call`'s `**kwargs` may hold these. It refuses flags beside tensors there."""
    *named, last = layer._call_signature.parameters.values()
    if last.kind == last.VAR_KEYWORD:
        known = layer._call_signature.parameters
        new = [
            inspect.Parameter(x, last.KEYWORD_ONLY, default=None) for x in names if x not in known
        ]
        layer._call_signature = inspect.Signature([*named, *new, last])


def kernel_without_lora(projection: keras.Layer) -> keras.Variable:
    """The public `kernel` is this plus LoRA's update."""
    return projection._kernel


def remove_lora(projection: keras.Layer) -> None:
    """Keras has no way back from `enable_lora`."""
    for name in ("lora_kernel_a", "lora_kernel_b"):
        projection._untrack_variable(getattr(projection, name))
        super(keras.Layer, projection).__delattr__(name)  # Keras would collect all garbage
    projection.lora_enabled, projection.lora_rank = False, None


def leave_remat_scope(layer: keras.Layer) -> None:
    layer._remat_mode = None


def has_remat_scope(layer: keras.Layer) -> bool:
    """Whether a layer was made inside a `RematScope`."""
    return bool(layer._remat_mode)


def recomputes(layer: keras.Layer, call: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    """Whether the `RematScope` that a layer was made in applies to this call of it."""
    return keras.Layer.rematerialized_call(layer, call, *args, **kwargs) is not call


def set_direction(metric: keras.Metric, direction: str) -> None:
    """Tell `EarlyStopping` and its kin whether "up" or "down" is better."""
    metric._direction = direction


def is_tracing_for_xla() -> bool:
    """Whether TensorFlow is tracing a function with `jit_compile=True`."""
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def with_gradient(function: Callable[..., tuple[Tensor, Gradient]], *inputs: Tensor) -> Tensor:
    """What `function(*inputs)` gives first. A tape calls what it gives second, for the gradients.

    Anything else differentiates its ops: a `cond`, a SavedModel, or tapes for a second derivative.
    `tf.custom_gradient` would keep every graph that used it, and so its weights, for good.
    """
    import tensorflow as tf
    from tensorflow.python.eager import record
    from tensorflow.python.ops import gradients_util as tapes

    tensors = [tf.convert_to_tensor(x) for x in inputs]
    if tapes.PossibleTapeGradientTypes(tensors) != tapes.POSSIBLE_GRADIENT_TYPES_FIRST_ORDER:
        return function(*tensors)[0]
    with record.stop_recording():
        y, gradient = function(*tensors)
    record.record_operation("own", [y], tensors, lambda dy: gradient(tf.convert_to_tensor(dy)))
    return y


def tensorflow_variable(value: float) -> Any:
    """A new variable. `tf.Variable` is refused when a function is traced for a second time."""
    from tensorflow.python.ops.resource_variable_ops import ResourceVariable

    return ResourceVariable(value, trainable=False)


def jax_trace(x: Tensor) -> object | None:
    """What stands for the one tracing by JAX that `x` belongs to, if any."""
    return getattr(x, "_trace", None) if keras.backend.backend() == "jax" else None


def split_no_ops_in_this_thread() -> None:
    """Keep TensorFlow from sharing out the ops that this thread runs. It affects no other thread.

    The public setting is for the whole process, and only before its first op.
    """
    from tensorflow.python.client import _pywrap_tf_session

    # tensorflow::SetPerThreadMaxParallelism(int), by which `tf.data` does the same
    ctypes.CDLL(_pywrap_tf_session.__file__)._ZN10tensorflow26SetPerThreadMaxParallelismEi(1)


def write_fingerprint(saved_model: str) -> None:
    """Renew fingerprint.pb, after a change to the graph. Only saving does so in public."""
    from tensorflow.python.saved_model import fingerprinting_utils

    fingerprinting_utils.write_fingerprint(saved_model)


class OptimizerHooks(keras.optimizers.Optimizer):
    """Public names for some of the hooks in Keras's optimisers."""

    @property
    def schedule(self) -> Any:
        """What was given as `learning_rate`, which itself tells only the present rate."""
        return self._learning_rate

    def index_of(self, variable: keras.Variable) -> int:
        """Its place in `build`'s list. Under a strategy, `update_step` gets one device's copy."""
        return int(self._get_variable_index(variable))

    def moments_of(self, variable: keras.Variable) -> tuple[keras.Variable, keras.Variable]:
        """Adam's two averages. They have no public name."""
        return self._momentums[self.index_of(variable)], self._velocities[self.index_of(variable)]

    def update_steps(
        self, gradients: Sequence[Tensor], variables: Sequence[keras.Variable], rate: Tensor
    ) -> None:
        """`update_step` for each. No public hook sees all the gradients once they are clipped."""
        super()._backend_update_step(gradients, variables, rate)

    def clipped(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """What `clipnorm` and its kin leave. Keras clips before it sums over the replicas."""
        return list(super()._clip_gradients(gradients))

    def decays(self, variable: keras.Variable) -> bool:
        """A rule for weight decay. A `.keras` file forgets `exclude_from_weight_decay`."""
        return True

    def _backend_update_step(
        self, gradients: Sequence[Tensor], variables: Sequence[keras.Variable], rate: Tensor
    ) -> None:
        self.update_steps(gradients, variables, rate)

    def _clip_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.clipped(gradients)

    def _is_excluded_from_weight_decay(self, variable: keras.Variable) -> bool:
        return not self.decays(variable) or super()._is_excluded_from_weight_decay(variable)
