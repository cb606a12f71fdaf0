"""What the portable parts need to know of a `tf.distribute` strategy. Other backends have none."""

from collections.abc import Sequence

import keras

from keras_transformer.support.common import Tensor


def count() -> int:
    """How many replicas run the step that is being traced."""
    if keras.backend.backend() != "tensorflow":
        return 1
    import tensorflow as tf

    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def mean(value: Tensor) -> Tensor:
    """The mean of each replica's `value`. Outside a replica's step, `value` itself."""
    if count() == 1:
        return value
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context.all_reduce("mean", value) if context else value


def totals(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Each gradient's sum over the replicas, in a replica's step.

    An embedding's slices are summed too: their norm is not the gradient's where an id is repeated.
    """
    if keras.backend.backend() != "tensorflow":
        return list(gradients)
    import tensorflow as tf

    dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
    return dense if count() == 1 else tf.distribute.get_replica_context().all_reduce("sum", dense)
