"""Which calls treat each target token by itself, so that a decoding step can run them as they are.

This is a list and not a trial. A trial would pass a dilated convolution that reaches further than
the trial's target, or a layer whose weights are still zero.
"""

import keras
import numpy as np
from keras import layers

from keras_transformer.layers import BahdanauAttention, FeedForward, LuongAttention, TokenEmbedding
from keras_transformer.models.adapters.calls import Call, Slot, slots_in

_OF_ONE_TOKEN = {
    *(TokenEmbedding, FeedForward, layers.Embedding, layers.Dense, layers.TimeDistributed),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Identity),
    *(layers.Dropout, layers.SpatialDropout1D, layers.GaussianDropout, layers.GaussianNoise),
}
_ALONG_AN_AXIS = {
    *(layers.LayerNormalization, layers.RMSNormalization, layers.BatchNormalization),
    *(layers.UnitNormalization, layers.Softmax, layers.Concatenate),
}
_MERGES = {
    *(layers.Add, layers.Subtract, layers.Multiply),
    *(layers.Average, layers.Maximum, layers.Minimum),
}
_ATTENTIONS = {
    *(BahdanauAttention, LuongAttention, layers.Attention, layers.AdditiveAttention),
    *(layers.MultiHeadAttention, layers.GroupQueryAttention),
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


def is_per_token(call: Call, of_target: set[Slot]) -> bool:
    """Whether a token's outputs depend on no other token, nor on its position.

    The tensors `of_target` have their tokens on axis 1. Any other input comes from the source.
    """
    operation, kind = call.operation, type(call.operation)
    rank = len(call.outputs[0].shape)
    if kind in _OF_ONE_TOKEN:
        # On ids `(B, T)`, the last axis is the tokens.
        return rank > 2 and set(call.inputs) <= of_target
    if kind is layers.Conv1D:
        is_pointwise = operation.kernel_size == operation.strides == (1,)
        return is_pointwise and operation.data_format == "channels_last"
    if kind in _ATTENTIONS:
        return _attends_to_the_source(call, of_target)
    name = None if isinstance(operation, keras.Layer) else kind.__name__
    if kind in _ALONG_AN_AXIS or name in _OPS_ALONG_AN_AXIS:
        rank = max(rank, len(call.inputs[0].shape))
        axes = keras.tree.flatten(operation.axis)
        by_token = all(axis is not None and axis % rank > 1 for axis in axes)
        return by_token and set(call.inputs) <= of_target
    if name == "GetItem":
        key = call.args[1] if isinstance(call.args[1], tuple) else ()
        from_the_end = key[:1] == (...,) and len(key) - key.count(None) < len(call.args[0].shape)
        return len(call.inputs) == 1 and (from_the_end or key[:2] == (slice(None),) * 2)
    return (kind in _MERGES or name in _ELEMENTWISE_OPS) and _broadcasts(call, of_target, rank)


def _broadcasts(call: Call, of_target: set[Slot], rank: int) -> bool:
    """Whether the tokens line up, and every other operand is the same for all of them."""
    merged = type(call.operation) in _MERGES
    for x in call.args[0] if merged else (*call.args, *call.kwargs.values()):
        if isinstance(x, Slot):
            # A merging layer gives a `(B, D)` operand an axis for the tokens.
            same_for_all = (len(x.shape) == rank and x.shape[1] == 1) or (
                merged and len(x.shape) == 2 < rank
            )
            fits = len(x.shape) == rank if x in of_target else same_for_all
        else:
            fits = all(size == 1 for size in np.shape(x)[: 2 - rank or None])
        if not fits:
            return False
    return True


def _attends_to_the_source(call: Call, of_target: set[Slot]) -> bool:
    arguments = call.arguments
    query, *others = slots_in(list(arguments.values()))
    by_place = arguments.get("use_causal_mask") or arguments.get("attention_mask") is not None
    by_place = by_place or call.operation.get_config().get("sliding_window")
    return query in of_target and not of_target.intersection(others) and not by_place
