"""Building what a user's subclass adds, and seeing whether its `forward` can use the KV cache."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.context import Context
from keras_transformer.layers.keras_support import parts, signatures
from keras_transformer.layers.layout import Layout
from keras_transformer.layers.masks import Pattern
from keras_transformer.layers.recording import recording
from keras_transformer.support import internals
from keras_transformer.support.common import Shape, Tensor


def then_the_added_parts(layer: Any, build: Callable[..., None]) -> Callable[..., None]:
    """A subclass need not build the layers that it adds. A pass over shapes alone does that."""

    @functools.wraps(build)
    def build_all(*args: Shape, **kwargs: Shape) -> None:
        with _recomputed_as_a_whole(layer):
            build(*args, **kwargs)
        shapes = [shape for shape in (*args, *kwargs.values()) if shape is not None][:2]
        inputs = [keras.KerasTensor(shape, layer.compute_dtype) for shape in shapes]
        if signatures.overrides(layer, "call"):
            if not all(part.built for _, part in parts.named_parts(layer)):
                keras.Operation.compute_output_spec(layer, *inputs)
        elif signatures.overrides(layer, "forward"):
            _Trial(layer).compute_output_spec(*inputs)

    return build_all


class _Trial(keras.Operation):
    """A step has only its new tokens, and one cache for each block's self-attention.

    So a `forward` that puts its rows back in their places, or attends twice, needs full passes.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__(name="trial")
        self.layer = layer

    def call(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        layer, sizes = self.layer, ops.shape(x)[:2]
        context = Context(layout := _Watched(*sizes), Pattern())
        if memory is not None and hasattr(layer, "build_parts"):
            cross = Context(Layout(*sizes), Pattern(), memory=layer.memory_of(memory, None))
            context = Context(layout, Pattern(), cross=cross)
        with recording(), internals.autocast(layer):  # so that no part is computed a second time
            y, _ = layer.forward(layout.gather(x), context)
        needs_more = layout.was_spread or layout.attentions > len(getattr(layer, "blocks", [layer]))
        layer.reads_earlier_tokens = needs_more and not signatures.overrides(layer, "empty_cache")
        return y


class _Watched(Layout):
    was_spread, attentions = False, 0

    def spread(self, x: Tensor) -> Tensor:
        self.was_spread = True
        return super().spread(x)

    def join_heads(self, x: Tensor) -> Tensor:
        self.attentions += 1
        return super().join_heads(x)


def _recomputed_as_a_whole(layer: keras.Layer) -> contextlib.AbstractContextManager[Any]:
    """Keras would wrap a user's parts in a block a second time, and lose their gradients."""
    if hasattr(layer, "blocks") or not internals.has_remat_scope(layer):
        return contextlib.nullcontext()
    for part in internals.all_layers_in(layer):
        if not hasattr(part, "made_by"):
            internals.leave_remat_scope(part)
    return keras.RematScope(None)
