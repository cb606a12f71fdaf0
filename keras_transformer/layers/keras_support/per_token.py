"""Which layers and ops treat each token alone, and which at least leave each in its place.

This is a list and not a trial. A trial would pass a dilated convolution that reaches further than
the trial's target, or a layer whose weights are still zero.
"""

import keras
import numpy as np
from keras import layers

from keras_transformer.layers.keras_support import graphs
from keras_transformer.layers.keras_support.graphs import Call, Slot

_OF_ONE_TOKEN = {
    *(layers.Embedding, layers.Dense, layers.TimeDistributed, layers.Rescaling),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Identity),
    *(layers.Dropout, layers.GaussianDropout, layers.GaussianNoise),
}
_NORMS = {layers.LayerNormalization, layers.RMSNormalization, layers.UnitNormalization}
# In training, these two see other tokens.
_IN_INFERENCE = {layers.BatchNormalization, layers.SpatialDropout1D}
_ALONG_AN_AXIS = {*_NORMS, layers.BatchNormalization, layers.Softmax, layers.Concatenate}
_MERGES = {
    *(layers.Add, layers.Subtract, layers.Multiply),
    *(layers.Average, layers.Maximum, layers.Minimum),
}
# Keras does not export the classes of `keras.ops`, so these go by name.
_ELEMENTWISE_OPS = {
    *("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Power", "Square", "Sqrt"),
    *("Rsqrt", "Exp", "Log", "Absolute", "Abs", "Maximum", "Minimum", "Clip", "Cast", "Where"),
    *("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd"),
    *("LogicalOr", "LogicalNot", "Relu", "LeakyRelu", "Elu", "Gelu", "Silu", "Sigmoid", "Softplus"),
    *("Tanh", "Sin", "Cos", "StopGradient"),
}
_OPS_ALONG_AN_AXIS = {
    *("Softmax", "LogSoftmax", "Concatenate", "Split", "Normalize", "ExpandDims"),
    *("Sum", "Mean", "Max", "Min", "Var", "Std"),
}


def treats_tokens_alone(layer: keras.Layer) -> bool:
    """Whether a layer says `per_token = True`, or is one of Keras's that could say so.

    A subclass that overrides `call` must say it again.
    """
    if "per_token" in vars(layer):
        return bool(layer.per_token)
    for cls in type(layer).__mro__:
        if "per_token" in vars(cls):
            return bool(layer.per_token)
        if "call" in vars(cls):
            break
    kind = type(layer)
    if kind is layers.Conv1D:
        return layer.kernel_size == layer.strides == (1,) and layer.data_format == "channels_last"
    if kind in _NORMS:
        return keras.tree.flatten(layer.axis) == [-1]
    if kind is keras.Sequential:
        return all(map(treats_tokens_alone, layer.layers))
    return kind in _OF_ONE_TOKEN


def is_per_token(call: Call, sequences: set[Slot]) -> bool:
    """Whether, in inference, a token's outputs depend on no other token, nor on its position.

    The `sequences` have their tokens on axis 1.
    """
    operation, kind = call.operation, type(call.operation)
    rank, is_layer = len(call.outputs[0].shape), isinstance(operation, keras.Layer)
    name = None if is_layer else kind.__name__
    if kind in _ALONG_AN_AXIS or name in _OPS_ALONG_AN_AXIS:
        rank = max(rank, len(call.inputs[0].shape))
        axes = keras.tree.flatten(operation.axis)
        by_token = all(axis is not None and axis % rank > 1 for axis in axes)
        return by_token and set(call.inputs) <= sequences
    if is_layer and (treats_tokens_alone(operation) or kind in _IN_INFERENCE):
        return rank > 2 and set(call.inputs) <= sequences  # on ids, the last axis is the tokens
    if name == "GetItem":
        key = call.args[1] if isinstance(call.args[1], tuple) else ()
        from_the_end = key[:1] == (...,) and len(key) - key.count(None) < len(call.args[0].shape)
        return len(call.inputs) == 1 and (from_the_end or key[:2] == (slice(None),) * 2)
    return _is_elementwise(operation) and _broadcasts(call, sequences, rank)


def keeps_places(call: Call, sequences: set[Slot]) -> bool:
    """Whether the mask of the `sequences` is also that of the call's first output."""
    operation = call.operation
    if isinstance(operation, layers.RNN):
        return not operation.go_backwards
    if hasattr(operation, "masked_inputs") or _is_elementwise(operation):
        length = call.outputs[0].shape[1]
        return all(slot.shape[1] == length or None in (slot.shape[1], length) for slot in sequences)
    if isinstance(operation, keras.Layer) and (graph := graphs.unfold(operation)):
        inner, calls = set(graph[0][:1]), graph[1]
        for own in calls:
            if reads := inner.intersection(own.inputs):
                if not keeps_places(own, reads):
                    return False
                inner.update(own.outputs[:1])
        return len(graph[0]) == 1 and set(graph[2]) <= inner
    return is_per_token(call, sequences)


def _is_elementwise(operation: keras.Operation) -> bool:
    if isinstance(operation, keras.Layer):
        return type(operation) in _MERGES
    return type(operation).__name__ in _ELEMENTWISE_OPS


def _broadcasts(call: Call, sequences: set[Slot], rank: int) -> bool:
    """Whether the tokens line up, and every other operand is the same for all of them."""
    merged = type(call.operation) in _MERGES
    for x in call.args[0] if merged else (*call.args, *call.kwargs.values()):
        if isinstance(x, Slot):
            # A merging layer gives a `(B, D)` operand an axis for the tokens.
            same_for_all = (len(x.shape) == rank and x.shape[1] == 1) or (
                merged and len(x.shape) == 2 < rank
            )
            fits = len(x.shape) == rank if x in sequences else same_for_all
        else:
            fits = all(size == 1 for size in np.shape(x)[: 2 - rank or None])
        if not fits:
            return False
    return True
