"""What the portable parts need to know of a `tf.distribute` strategy. Other backends have none."""

import keras

from keras_transformer._common import Tensor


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
