"""Per-token arithmetic that the loss and the metrics share."""

from keras import ops

from keras_transformer._common import Tensor


def cross_entropy(labels: Tensor, logits: Tensor, smoothing: float = 0.0) -> Tensor:
    """Each token's loss, from labels `(N,)` and float32 logits `(N, V)`."""
    labels = ops.maximum(ops.cast(labels, "int32"), 0)  # `ignore_class` may be negative
    expected = ops.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    if smoothing:
        expected = (1 - smoothing) * expected + smoothing * ops.mean(logits, axis=1)
    return ops.logsumexp(logits, axis=1) - expected


def is_real(labels: Tensor, ignore_class: int | None) -> Tensor:
    if ignore_class is None:
        return ops.ones_like(labels, "float32")
    return ops.cast(ops.not_equal(labels, ignore_class), "float32")


def flatten_tokens(
    labels: Tensor, logits: Tensor, sample_weight: Tensor | None, ignore_class: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Labels `(N,)`, float32 logits `(N, V)`, and weights `(N,)` that are 0 at padding."""
    labels, logits = ops.convert_to_tensor(labels), ops.convert_to_tensor(logits)
    if len(labels.shape) == len(logits.shape) and labels.shape[-1] == 1:
        labels = labels[..., 0]
    sizes = zip(labels.shape, logits.shape, strict=False)
    if len(labels.shape) != len(logits.shape) - 1 or any(
        None not in pair and pair[0] != pair[1] for pair in sizes
    ):
        raise ValueError(
            f"Logits of shape {tuple(logits.shape)} need integer labels of shape "
            f"{tuple(logits.shape[:-1])}, but the labels have shape {tuple(labels.shape)}."
        )
    labels = ops.cast(labels, "int32")
    weights = is_real(labels, ignore_class)
    if sample_weight is not None:  # one for each sentence, or one for each token
        sample_weight = ops.cast(ops.convert_to_tensor(sample_weight), "float32")
        missing_axes = (None,) * (len(labels.shape) - len(sample_weight.shape))
        weights = weights * sample_weight[(..., *missing_axes)]
    logits = ops.cast(ops.reshape(logits, (-1, logits.shape[-1])), "float32")
    return ops.reshape(labels, (-1,)), logits, ops.reshape(weights, (-1,))
