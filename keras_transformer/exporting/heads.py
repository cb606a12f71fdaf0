"""What the outputs of a classifier, a tagger or a sentence encoder mean, as they are declared."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.exporting.contents import Head
from keras_transformer.models.encoder import EncoderModel

_MERELY_MOVING = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape"}
_MERELY_MOVING |= {"Transpose", "Pack", "StridedSlice"}
_PRODUCTS = {"MatMul", "BatchMatMulV2", "Einsum"}


def with_own_task(model: Any, head: Head) -> Head:
    """An `EncoderModel` knows its task and its labels. A caller may give those other names."""
    if not isinstance(model, EncoderModel):
        return head
    if model.task is None or head.task not in (None, model.task):
        raise InputError(
            f"This encoder's own task is {model.task!r}. For the head of another, make it with "
            '`task="classify"`, "tag" or "embed", as `from_pretrained` takes it.'
        )
    own = {"task": model.task, "labels": head.labels or model.labels}
    return head.model_copy(update=own | {"multi_label": head.multi_label or model.multi_label})


def with_scale(model: keras.Model, head: Head, last_op: str, outputs: np.ndarray) -> Head:
    """With `from_logits` and `multi_label` settled, by the model's last op and by its loss."""
    if head.labels is None:
        raise InputError(f'The task "{head.task}" needs `labels`, the names of the outputs.')
    if (count := outputs.shape[-1]) != len(head.labels) and (count, len(head.labels)) != (1, 2):
        raise InputError(f"The model has {count} outputs, but there are {len(head.labels)} labels.")
    is_squashed = last_op in ("Softmax", "Sigmoid")
    are_shares = 0 <= outputs.min() <= outputs.max() <= 1
    from_logits = head.from_logits
    if from_logits is None:
        if are_shares and not is_squashed and last_op not in _PRODUCTS:
            raise InputError(
                "It is not clear whether the model's outputs are logits or probabilities. Pass "
                "`from_logits=True` or `from_logits=False`."
            )
        from_logits = not is_squashed
    if is_squashed if from_logits else not are_shares:
        gives = "probabilities" if from_logits else "numbers that are no probabilities"
        raise InputError(f"`from_logits` is {from_logits}, but the model gives {gives}.")
    if head.multi_label and last_op == "Softmax":
        raise InputError("`multi_label` needs a sigmoid or logits, but the model has a softmax.")
    is_binary = last_op == "Sigmoid" or (from_logits and _has_binary_loss(model))
    update = {"from_logits": from_logits, "multi_label": head.multi_label or is_binary}
    return head.model_copy(update=update)


def probabilities(outputs: tf.Tensor, head: Head) -> tf.Tensor:
    """One for each label. A single output with two labels is that of the second."""
    is_single = outputs.shape[-1] == 1
    if head.from_logits:
        outputs = tf.sigmoid(outputs) if head.multi_label or is_single else tf.nn.softmax(outputs)
    has_two = is_single and len(head.labels or ()) == 2
    return tf.concat([1 - outputs, outputs], -1) if has_two else outputs


def last_op(outputs: tf.Tensor) -> str:
    """The type of the op that computed a graph's tensor. A bias counts as part of its product."""
    op = outputs.op
    if op.type in _MERELY_MOVING:
        return last_op(op.inputs[0])
    if op.type in ("BiasAdd", "AddV2") and (product := last_op(op.inputs[0])) in _PRODUCTS:
        return product
    return str(op.type)


def _has_binary_loss(model: keras.Model) -> bool:
    losses = keras.losses.BinaryCrossentropy, keras.losses.BinaryFocalCrossentropy
    return any(
        isinstance(loss, losses) for loss in keras.tree.flatten(getattr(model, "loss", None))
    )
