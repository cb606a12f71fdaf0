"""Refusing a tensor's values, also in compiled code, which cannot raise an error."""

import warnings
from typing import Any

from keras import ops

from keras_transformer.support import backends, internals
from keras_transformer.support.common import Tensor

_MESSAGES: dict[str, int] = {}  # each that a TensorFlow step can give, numbered from 1
_PENDING: dict[str, Any] = {}  # for each device, a variable: the number of the one to give, or 0


def checked(x: Tensor, wrong: Tensor, message: str) -> Tensor:
    """The floats `x`, unless an element of `wrong`, which broadcasts to them, is True.

    Then this raises `ValueError`, or in a TensorFlow graph `InvalidArgumentError`. Compilers and
    converters drop such errors, so there `x` turns to NaN where `wrong` is True. In a compiled step
    of `fit`, a NaN would reach every weight, so `x` turns to 0 there, with a warning.
    """
    if _is_compiled(wrong) and internals.is_training() and internals.model_in_step():
        warn_if(wrong, f"{message} A compiled step cannot stop, so training went on without it.")
        return ops.where(wrong, ops.zeros_like(x), x)
    return _refused(x, wrong, message)


def checked_figure(x: Tensor, wrong: Tensor, message: str) -> Tensor:
    """As `checked`, for a loss or a metric. It turns to NaN, and its gradient stays as it is."""
    if _is_compiled(wrong):
        warn_if(wrong, f"{message} A compiled step cannot stop, so it reported NaN.")
    return _refused(x, ops.any(wrong), message)


def warn_if(wrong: Tensor, message: str) -> None:
    """Warn if an element of `wrong` is True: at once or, in `fit`, by the end of the epoch."""

    def warn(flag: Tensor) -> None:
        if flag:
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    flag = ops.any(wrong)
    if backends.has_value(flag):
        warn(flag)
    elif not internals.model_in_step():
        return
    elif backends.name() == "tensorflow":
        _leave_pending(flag, _MESSAGES.setdefault(message, len(_MESSAGES) + 1))
    elif backends.name() == "jax":
        import jax

        jax.lax.cond(flag, lambda: jax.debug.callback(warn, flag), lambda: None)
    elif not flag.is_meta:  # PyTorch's compiler leaves this to Python
        warn(flag)


def give_pending_warnings() -> None:
    """XLA cannot call Python. But `fit` asks a layer for its `metrics` as each epoch ends."""
    for pending in _PENDING.values():
        if backends.has_value(pending) and (number := int(pending.numpy())):
            pending.assign(0.0)
            warnings.warn(list(_MESSAGES)[number - 1], RuntimeWarning, stacklevel=1)


def _leave_pending(flag: Tensor, number: int) -> None:
    import tensorflow as tf

    if tf.distribute.has_strategy():  # Keras turns XLA off there, so errors are raised
        return
    with tf.init_scope():
        device = tf.zeros([]).device
        if device not in _PENDING:
            _PENDING[device] = internals.tensorflow_variable(0.0)
    pending = _PENDING[device]
    pending.assign(tf.where(flag & tf.equal(pending, 0.0), float(number), pending))


def _is_compiled(x: Tensor) -> bool:
    return not (backends.has_value(x) or backends.is_plain_tensorflow())


def _refused(x: Tensor, wrong: Tensor, message: str) -> Tensor:
    if backends.has_value(wrong):
        if ops.any(wrong):
            raise ValueError(message)
        return x
    flaw = ops.cast(ops.where(wrong, float("nan"), 0.0), x.dtype)
    if not backends.is_plain_tensorflow():
        return x + flaw
    import tensorflow as tf

    with tf.control_dependencies([tf.raw_ops.Assert(condition=~ops.any(wrong), data=[message])]):
        return x + flaw
