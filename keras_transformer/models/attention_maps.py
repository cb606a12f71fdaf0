"""`attention_scores`: every attention map inside a Keras model."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from keras_transformer.layers import BahdanauAttention, LuongAttention
from keras_transformer.layers.recording import Record, recording
from keras_transformer.support import internals
from keras_transformer.support.common import Tensor


def attention_scores(model: keras.Layer, inputs: Any) -> dict[str, Tensor]:
    """Call the model once, and return the weights `(B, H, T, S)` of each of our attentions in it.

    They come in the order in which they ran. A name is the path of layers that leads to one, such
    as "decoder/block_0/cross_attention". A layer that runs again gets "_1", "_2" and so on.

    >>> from keras_transformer.layers import EncoderBlock, TokenEmbedding
    >>> model = keras.Sequential([TokenEmbedding(9, 8), EncoderBlock(16, 2, name="block")])
    >>> scores = attention_scores(model, [[5, 6, 0]])
    >>> {name: tuple(weights.shape) for name, weights in scores.items()}
    {'block/self_attention': (1, 2, 3, 3)}
    """
    inputs = _as_tensors(inputs)
    if not model.built:  # building calls the layers too, on shapes alone
        model(inputs, training=False)
    paths = dict(reversed(list(named_layers(model))))
    with _unrolled(list(paths)), recording() as records:
        model(inputs, training=False)
    if not records:
        raise ValueError(
            f"No attention of this library ran in {model.name!r}. `MultiHeadAttention.from_keras` "
            "turns Keras's own layer into one."
        )
    scores, uses = {}, Counter[str]()
    for layer, weights in _with_steps_joined(records):
        name = paths.get(layer) or layer.name
        scores[f"{name}_{uses[name]}" if uses[name] else name] = weights
        uses[name] += 1
    return scores


def named_layers(layer: keras.Layer, path: str = "") -> Iterator[tuple[keras.Layer, str]]:
    """A layer and all that it is made of, each with its path."""
    yield layer, path
    for part in internals.layers_in(layer):
        if part is not internals.graph_of(layer):
            yield from named_layers(part, f"{path}/{part.name}".lstrip("/"))


def _as_tensors(inputs: Any) -> Any:
    """Tuples and dicts hold several inputs, and so does a list of arrays. Other lists are data."""
    if isinstance(inputs, dict):
        return {name: _as_tensors(x) for name, x in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(map(_as_tensors, inputs))
    if isinstance(inputs, list) and not any(
        isinstance(x, list | int | float | str) for x in inputs
    ):
        return list(map(_as_tensors, inputs))
    return None if inputs is None else ops.convert_to_tensor(inputs)


@contextmanager
def _unrolled(layers: list[keras.Layer]) -> Iterator[None]:
    """Let Python run each RNN's loop, so that an attention in its cell is seen once a step."""
    loops = [layer for layer in layers if type(layer) is keras.layers.RNN and not layer.unroll]
    for layer in loops:
        layer.unroll = True
    try:
        yield
    finally:
        for layer in loops:
            layer.unroll = False


def _with_steps_joined(records: list[Record]) -> Iterator[Record]:
    """A recurrent attention that is called for one state at a time gives one map."""
    maps: dict[int, list[Record]] = {}
    others = itertools.count(-1, -1)
    for record in records:
        recurrent = isinstance(record.layer, BahdanauAttention | LuongAttention)
        key = id(record.layer) if recurrent and record.weights.shape[2] == 1 else next(others)
        maps.setdefault(key, []).append(record)
    for steps in maps.values():
        yield Record(steps[0].layer, ops.concatenate([step.weights for step in steps], axis=2))
