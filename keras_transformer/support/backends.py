"""The few things that `keras.ops` cannot say, for each backend."""

import functools
from collections.abc import Callable
from typing import Any, cast

import keras
from keras import ops

from keras_transformer.support import internals
from keras_transformer.support.common import Tensor


def name() -> str:
    return str(keras.backend.backend())


def attributes(layer: keras.Layer) -> dict[str, Any]:
    """`vars(layer)`, and the layers that PyTorch keeps elsewhere."""
    return vars(layer) | dict(layer.named_children()) if name() == "torch" else vars(layer)


def dtype_of(x: Any) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


def wide_dtype(x: Tensor) -> str:
    """The type for sums and softmaxes of `x`: float32, unless `x` is wider."""
    return "float64" if dtype_of(x) == "float64" else "float32"


def has_value(x: Tensor) -> bool:
    """Whether Python can read `x` now. In a graph that is being traced, it cannot."""
    if name() == "tensorflow":
        import tensorflow as tf

        return bool(tf.executing_eagerly())
    if name() == "jax":
        import jax

        return not isinstance(x, jax.core.Tracer)
    import torch

    return not (x.is_meta or torch.compiler.is_compiling())


def is_plain_tensorflow() -> bool:
    """Whether ops run one at a time on TensorFlow, with no compiler to fuse them."""
    return name() == "tensorflow" and not internals.is_tracing_for_xla()


def shapes_may_vary(x: Tensor) -> bool:
    """Whether a shape may depend on values here. Compilers and converters need to know them all."""
    if name() == "tensorflow":
        return has_value(x) or (is_plain_tensorflow() and not internals.converter())
    return name() == "torch" and has_value(x) and not internals.converter()


def matmul_transposed(a: Tensor, b: Tensor) -> Tensor:
    """`a b^T`. TensorFlow need not copy `b` to transpose it, but ONNX's converter misreads that."""
    if name() != "tensorflow" or a.dtype != b.dtype or not shapes_may_vary(a):
        return ops.matmul(a, ops.swapaxes(b, -1, -2))
    import tensorflow as tf

    return tf.matmul(a, b, transpose_b=True)


def argmax(x: Tensor) -> Tensor:
    """Of each row, as int32. To tell -0 from 0, Keras adds passes and ops that LiteRT lacks."""
    if name() != "tensorflow":
        return ops.cast(ops.argmax(x, axis=1), "int32")
    import tensorflow as tf

    return tf.argmax(x, 1, tf.int32)


def has_fused_adam(gradient: Any) -> bool:
    """A compiler fuses Adam's ops itself, and a sparse gradient has an update of its own."""
    if not is_plain_tensorflow():
        return False
    import tensorflow as tf

    return isinstance(gradient, tf.Tensor) and not tf.distribute.has_strategy()


def fused_adam(
    weights: Any, gradient: Tensor, step: Tensor, rate: Tensor, betas: Any, epsilon: float
) -> None:
    """Keras's update of a weight and its two averages, in one op instead of a dozen."""
    import tensorflow as tf

    var, m, v = (x.value if isinstance(x, keras.Variable) else x for x in weights)
    gradient, step, rate = (tf.cast(x, var.dtype) for x in (gradient, step, rate))
    beta1, beta2, epsilon = (tf.constant(x, var.dtype) for x in (*betas, epsilon))
    tf.raw_ops.ResourceApplyAdam(
        **{"var": var.handle, "m": m.handle, "v": v.handle, "grad": gradient, "lr": rate},
        **{"beta1": beta1, "beta2": beta2, "beta1_power": beta1**step, "beta2_power": beta2**step},
        epsilon=epsilon,
    )


def is_eager_matrix(x: Any, width: int, dtype: str) -> bool:
    """Whether `x` is such a matrix of TensorFlow's, and has its values."""
    is_tensor = name() == "tensorflow" and hasattr(x, "backing_device")
    return is_tensor and x.ndim == 2 and x.shape[1] == width and x.dtype.name == dtype


def affine_on_tensorflow(x: Tensor, kernel: Any, bias: Any) -> Tensor:
    """`x kernel + bias`, without the checks and conversions of `keras.ops`."""
    import tensorflow as tf

    y = tf.raw_ops.MatMul(a=x, b=getattr(kernel, "value", kernel))
    return y if bias is None else tf.raw_ops.BiasAdd(value=y, bias=bias.value)


def take_rows(x: Tensor, indices: Tensor) -> Tensor:
    """`ops.take(x, indices, axis=0)`, less the ops that it spends on negative indices."""
    if name() != "tensorflow":
        return ops.take(x, indices, axis=0)
    import tensorflow as tf

    return tf.gather(x, indices)


def with_gradient(
    function: Callable[..., tuple[Tensor, internals.Gradient]], *inputs: Tensor
) -> Tensor:
    """`function(*inputs)` gives a result, and a gradient with fewer ops than TensorFlow's own.

    A compiler finds as good a one by itself, so only plain TensorFlow uses it.
    """
    if is_plain_tensorflow():
        return internals.with_gradient(function, *inputs)
    return function(*inputs)[0]


def linear_map(
    function: Callable[[Tensor], Tensor], transposed: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    """`function(x)`, whose gradient is `transposed`. For a gather, TensorFlow would scatter."""
    return with_gradient(lambda x: (function(x), lambda y: [transposed(y)]), x)


def take_rows_densely(table: Tensor, ids: Tensor) -> Tensor:
    """`take_rows`, with a dense gradient. TensorFlow is slow to add a sparse one to a dense one."""
    size = ops.shape(table)[0]

    def sums(rows: Tensor) -> Tensor:
        return ops.segment_sum(ops.reshape(rows, (-1, rows.shape[-1])), ops.ravel(ids), size)

    return linear_map(lambda table: take_rows(table, ids), sums, table)


def random_bytes_on_tensorflow(shape: Any, seed: Tensor) -> Tensor:
    """Uniform uint8 that two integers decide. `keras.random` takes no tensor as a seed."""
    import tensorflow as tf

    size = tf.reduce_prod(shape)
    words = tf.random.stateless_uniform([(size + 7) // 8], seed, None, None, tf.int64)
    return tf.reshape(tf.reshape(tf.bitcast(words, tf.uint8), [-1])[:size], shape)


def compiled_by_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    import tensorflow as tf

    return cast(Callable[..., Any], tf.function(function, jit_compile=True, autograph=False))


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a TensorFlow graph: calls with the same kinds of arguments share one tracing."""
    return _traced_for(function, internals.converter())


@functools.cache
def _traced_for(function: Callable[..., Any], converter: str | None) -> Callable[..., Any]:
    """A converter is given other ops, so it must not get a tracing that was made without it."""
    import tensorflow as tf

    return cast(Callable[..., Any], tf.function(function, autograph=False))


def cross_entropy_on_tensorflow(labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
    """One op, which also keeps its gradient. The logits must be finite."""
    import tensorflow as tf

    if not smoothing:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    classes = logits.shape[-1]
    share = smoothing / classes
    target = tf.one_hot(labels, classes, 1.0 - smoothing + share, share, dtype=logits.dtype)
    return tf.nn.softmax_cross_entropy_with_logits(target, logits)


def fuses_attention(dtype: str) -> bool:
    """Whether `ops.dot_product_attention` is a kernel of the backend's own, for this type."""
    if name() == "jax":
        import jax

        return dtype == "float32" or (dtype != "float64" and jax.default_backend() != "cpu")
    return name() == "torch"


def has_flash_attention(query: Tensor, key: Tensor, masked: bool) -> bool:
    """Whether that kernel does without the whole matrix for these `(B, length, H, d)`."""
    if name() != "jax":
        return name() == "torch"
    import jax

    # cuDNN cannot differentiate an odd length with a mask, and Keras asks only about inference.
    is_odd = masked and (query.shape[1] % 2 or key.shape[1] % 2)
    return jax.default_backend() == "gpu" and not is_odd and internals.jax_has_flash(query, key)


class TensorFlowList:
    """A graph's list of tensors of one shape, in which a place that was never set holds zeros.

    `tf.TensorArray` wraps these same ops, but gives them only the static part of the shape.
    The zeros need all of it.
    """

    @staticmethod
    def zeros(like: Tensor, count: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.raw_ops.TensorListReserve(
            element_shape=tf.shape(like), num_elements=count, element_dtype=like.dtype
        )

    @staticmethod
    def put(items: Tensor, number: Tensor, item: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.raw_ops.TensorListSetItem(input_handle=items, index=number, item=item)

    @staticmethod
    def get(items: Tensor, number: Tensor, like: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.raw_ops.TensorListGetItem(
            input_handle=items, index=number, element_shape=tf.shape(like), element_dtype=like.dtype
        )

    @staticmethod
    def stacked(items: Tensor, like: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.raw_ops.TensorListStack(
            input_handle=items, element_shape=tf.shape(like), element_dtype=like.dtype
        )
