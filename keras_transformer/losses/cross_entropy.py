"""Cross-entropy with label smoothing: its definition, and cheaper ways for TensorFlow's graphs."""

from collections.abc import Callable

from keras import ops

from keras_transformer.support import backends
from keras_transformer.support.common import NEVER_BELOW, Tensor


def cross_entropy(labels: Tensor, logits: Tensor, smoothing: float = 0.0) -> Tensor:
    """Each token's loss, from labels `(N,)` and logits `(N, V)`."""
    labels = ops.cast(labels, "int32")
    if backends.name() != "tensorflow" or backends.has_value(logits):
        return _by_definition(labels, logits, smoothing)
    if backends.is_plain_tensorflow():
        return _in_one_op(labels, logits, smoothing)
    return _with_own_gradient(labels, logits, smoothing)


def _by_definition(labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
    return _losses(labels, logits, smoothing, _mean_of_possible(logits)[0] if smoothing else None)


def _losses(labels: Tensor, logits: Tensor, smoothing: float, mean: Tensor | None) -> Tensor:
    expected = ops.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    if mean is not None:
        expected = (1 - smoothing) * expected + smoothing * mean
    return ops.logsumexp(logits, axis=1) - expected


def _mean_of_possible(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's mean over the classes that are not ruled out, and their number."""
    possible = logits > NEVER_BELOW
    count = ops.sum(ops.cast(possible, logits.dtype), axis=1)
    return ops.sum(ops.where(possible, logits, 0.0), axis=1) / count, count


def _in_one_op(labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
    """Without a compiler, each op is a pass over the logits. TensorFlow has one for it all."""
    return ops.cond(
        ops.min(logits) > NEVER_BELOW,
        lambda: backends.cross_entropy_on_tensorflow(labels, logits, smoothing),
        lambda: _by_definition(labels, logits, smoothing),
    )


def _with_own_gradient(labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
    """For XLA: the same losses, whose gradient is written out: `softmax(logits) - smoothed target`.

    The logits are a step's largest tensor. Differentiating the definition makes six more of that
    size, and this overwrites them in one pass.
    """

    @ops.custom_gradient
    def losses(logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        mean, count = _usual_mean(logits) if smoothing else (None, None)

        def gradient(upstream: Tensor) -> Tensor:
            # A second derivative needs this sum made again. XLA merges the two.
            softmax = ops.exp(logits - ops.logsumexp(logits, axis=1)[:, None])
            is_label = ops.equal(ops.arange(logits.shape[1], dtype="int32"), labels[:, None])
            target = (1 - smoothing) * ops.cast(is_label, logits.dtype)
            if count is not None:
                target += ops.where(logits > NEVER_BELOW, smoothing / count[:, None], 0.0)
            return (softmax - target) * upstream[:, None]

        return _losses(labels, logits, smoothing, mean), gradient

    return losses(logits)


def _usual_mean(logits: Tensor) -> tuple[Tensor, Tensor]:
    """`_mean_of_possible`, without its passes where nothing is ruled out."""
    logits = ops.stop_gradient(logits)
    mean = ops.mean(logits, axis=1)
    usual = mean, ops.full_like(mean, logits.shape[1])
    # XLA would run both branches, were they only arithmetic and sums. The flip changes no result.
    return ops.cond(
        ops.min(logits) > NEVER_BELOW, lambda: usual, lambda: _mean_of_possible(ops.flip(logits, 1))
    )
