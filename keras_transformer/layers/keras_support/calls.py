"""Where a user's call enters. Each way in builds a `Context`, and runs the layer's `forward`."""

import functools
from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer.layers.context import Context, Memory
from keras_transformer.layers.keras_support import own_call, signatures, subclasses
from keras_transformer.layers.keras_support.base import MaskReader
from keras_transformer.layers.keras_support.unmasked import is_declared_unpadded
from keras_transformer.layers.keras_support.wiring import Masked
from keras_transformer.layers.kernels.cache import Step, empty_cache
from keras_transformer.layers.kernels.real_tokens import Live, LiveBeams, layout_of
from keras_transformer.layers.kernels.stand_ins import stand_in
from keras_transformer.layers.layout import Layout
from keras_transformer.layers.masks import (
    Pattern,
    Tokens,
    all_of,
    as_mask,
    count_from,
    pattern_between,
    refuse_additive,
    refuse_rounded_positions,
    with_four_axes,
)
from keras_transformer.layers.recording import Record, recording
from keras_transformer.support import backends, internals
from keras_transformer.support.common import Shape, Tensor

Nest = Any


class SequenceLayer(MaskReader):
    """Attention, a block or a stack. Its `forward` serves training, a prompt and a cached token."""

    width: int  # of its inputs, once it is built
    reads_earlier_tokens = False  # whether a subclass's `forward` does, other than by the cache
    build: Any
    forward: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        internals.name_keywords(self, "use_causal_mask", "return_attention_scores")
        self.build = subclasses.then_the_added_parts(self, self.build)
        if backends.name() == "torch":  # PyTorch calls a layer through its `forward`
            self.forward = functools.partial(_ours_or_pytorchs, self)
            self.forward.__module__ = type(self).forward.__module__  # which tells whose it is

    def layout_of(self, x: Tensor, mask: Tensor | None) -> Layout:
        return layout_of(x, mask if self.is_strict else None)

    def memory_of(self, x: Tensor, mask: Tensor | None) -> Memory:
        layout = self.layout_of(x, mask)
        rows = layout.gather(ops.cast(x, self.compute_dtype))
        return Memory(rows, rows, layout)

    @property
    def has_cache(self) -> bool:
        """Whether `decode_step` computes only the new tokens. If not, it makes a full pass."""
        return own_call.is_forward(self) and not self.reads_earlier_tokens

    def empty_cache(self, batch_size: Tensor, length: Tensor | None = None) -> Nest:
        """The KV cache for `decode_step` before any token.

        By default it grows. Given the `length` that it must hold, it keeps one shape, so that a
        loop over `decode_step` compiles.
        """
        self.require_built("empty_cache")
        if self.has_cache:
            return self.empty_kv_cache(batch_size, length)
        return empty_cache(batch_size, 1, length, self.width, self.compute_dtype)  # of the inputs

    def cache_memory(self, memory: Tensor, mask: Tensor | None = None) -> Nest:
        """The encoder's output, with its mask, as `decode_step` takes it. Compute it only once."""
        self.require_built("cache_memory")
        self.check_memory(memory)
        layer, given = stand_in(self), internals.mask_of(memory) if mask is None else mask
        memory, mask = refuse_additive(ops.convert_to_tensor(memory), mask=given), as_mask(given)
        kept = layer.project_memory(layer.memory_of(memory, mask)) if self.has_cache else memory
        return (kept,) if mask is None else (kept, mask)

    def decode_step(
        self,
        x: Tensor,
        position: Tensor,
        cache: Nest,
        memory: Nest = None,
        memory_mask: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        padded: bool = True,
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        """What a causal `call` gives for more tokens, from those alone; and the next cache.

        Args:
            x: A prompt `(B, T, D)`, or one token as `(B, D)`. With `B * K` rows, `K` beams in turn
                share each sentence's memory.
            position: The first new token's: a number, or `(B,)`. A token at a negative position
                is padding, so a prompt with `n` pads on its left starts at `-n`.
            cache: From `empty_cache`, or from the step before.
            memory: From `cache_memory`.
            memory_mask: `(B, S)`, False at padding. By default, the one that the memory carried.
            mask: `(B, T)`, which marks pads between real tokens, for a cache of fixed length.
            padded: False promises that no position so far was negative, which saves a mask.
            live: The beams that the rows of `x` are, if a search has left out the empty ones.
        """
        self.check_memory(memory)
        x = ops.cast(ops.convert_to_tensor(x), self.compute_dtype)
        if len(x.shape) not in (2, 3):
            raise ValueError(f"`x` must be (batch, tokens, width), but has shape {tuple(x.shape)}.")
        one_token, step = len(x.shape) == 2, Step.at(position, mask, padded)
        length = 1 if one_token else ops.shape(x)[1]
        real = all_of(count_from(step.position, length) >= 0 if padded else None, step.mask)
        layout = Layout(ops.shape(x)[0], length, real)
        rows = x if one_token and real is None else layout.gather(x[:, None] if one_token else x)
        cross = step_over_memory(memory, memory_mask, layout, step, live) if memory else None
        context = Context(layout, Pattern(Tokens(real), causal=True), False, step, cross)

        if self.has_cache:
            with internals.autocast(self):
                y, cache = stand_in(self).forward(rows, context, cache)
        else:
            y, cache = self._full_pass(rows, context, cache, live)
        y = ops.cast(y, self.compute_dtype)
        if one_token:
            return y if real is None else layout.spread(y)[:, 0], cache
        return layout.spread(y), cache

    def _full_pass(
        self, x: Tensor, context: Context, cache: Nest, live: Live | None
    ) -> tuple[Tensor, Nest]:
        """The layer's own `call`, on all its inputs so far, which are what the cache holds."""
        layout, new = context.layout, context.layout.spread(x)[:, None]
        cache, inputs, _, seen = cache.extend(new, new, context.step, None)
        inputs, tokens, cross = inputs[:, 0], seen.keys, None
        whole = Layout(layout.rows, ops.shape(inputs)[1])
        if context.cross is not None:
            sentences = sentence_of_each_row(layout.rows, context.cross.layout.rows, live)
            memory, mask = context.cross.memory, context.cross.pattern.keys.mask
            memory, mask = (
                y if y is None else ops.take(y, sentences, axis=0) for y in (memory, mask)
            )
            cross = Context(
                whole, Pattern(tokens, Tokens(mask)), memory=self.memory_of(memory, mask)
            )
        again = Context(whole, Pattern(tokens, tokens, causal=True), False, cross=cross)
        y = whole.spread(self.by_own_call(whole.gather(inputs), again))
        places = ops.clip(count_from(seen.first, layout.length), 0, whole.length - 1)
        places = ops.arange(layout.rows, dtype="int32")[:, None] * whole.length + places
        return ops.take(whole.gather(y), ops.ravel(places), axis=0), cache

    def by_own_call(self, x: Tensor, context: Context) -> Tensor:
        return own_call.as_block(self, x, context)

    def check_memory(self, memory: object) -> None:
        """Refuse a memory that the layer cannot attend to, or the lack of one that it needs."""

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        given = self.bind(args, kwargs)
        x, mask = given[self.masked_inputs[0].name], self.output_mask(given)
        if given.get("return_attention_scores") or signatures.overrides(self, "call"):
            outputs = keras.Operation.compute_output_spec(self, *args, **kwargs)
        else:
            self.check_memory(given.get("memory"))
            outputs = keras.KerasTensor(x.shape, self.compute_dtype)
        if (first := keras.tree.flatten(outputs)[0]).shape[:2] == x.shape[:2]:
            self.hand_on(first, mask)
        return outputs

    def output_mask(self, given: dict[str, Any]) -> Any:
        return first_given(given.get("mask"), given.get("inputs_mask"))


def keeps_cache(part: keras.Layer) -> bool:
    return isinstance(part, SequenceLayer) and part.has_cache


def step_over_memory(
    memory: Nest, mask: Tensor | None, layout: Layout, step: Step, live: Live | None
) -> Context:
    """The context of cross-attention in a decoding step, given what `cache_memory` gave."""
    kept, *own_mask = memory
    mask = as_mask(first_given(mask, *own_mask))
    if live is None:  # the beams of one sentence are its queries, so its keys are stored once
        sentences = ops.shape(keras.tree.flatten(kept)[0])[0]
        beams = Layout(sentences, layout.rows // sentences * layout.length)
    else:
        beams = LiveBeams(live)
    return Context(beams, Pattern(keys=Tokens(mask)), False, step, memory=kept)


def sentence_of_each_row(rows: Tensor, sentences: Tensor, live: Live | None) -> Tensor:
    if live is not None:
        return live.beams // ops.shape(live.rows)[1]
    return ops.arange(rows, dtype="int32") // (rows // sentences)


class BlockCall(SequenceLayer):
    """How a block or a stack is called. An encoder's and a decoder's differ in their arguments."""

    is_causal: ClassVar[bool]  # unless a call says otherwise

    def enter(
        self, inputs: Tensor, mask: Any, training: bool | None, causal: bool, **given: Any
    ) -> tuple[Any, Tensor, Context]:
        """The layer that is to compute, the rows of its inputs, and their context."""
        layer = self if training else stand_in(self)  # itself, unless an export has folded it
        memory, memory_mask = given.pop("memory", None), given.pop("memory_mask", None)
        allowed = given.pop("cross_attention_mask", None)
        self.check_memory(memory)
        if given["positions"] is not None and not self.reads_positions:
            raise ValueError('Only "rotary" or "relative" attention can be given `positions`.')
        x, real = self.mask_for("inputs", inputs, mask)
        x = refuse_additive(ops.cast(x, self.compute_dtype), mask=mask, memory_mask=memory_mask)
        patterns = {"attention_mask": given["attention_mask"], "cross_attention_mask": allowed}
        x = refuse_additive(x, only_0_and_1=self.is_strict, **patterns)
        pattern, layout = (
            pattern_between(x, x, real, real, causal, **given),
            layer.layout_of(x, real),
        )
        x = refuse_rounded_positions(x, pattern.keys) if self.is_strict else x

        cross = None
        if memory is not None:
            memory, keys = self.mask_for("memory", memory, memory_mask)
            allowed = with_four_axes("cross_attention_mask", as_mask(allowed), x, memory)
            seen = Pattern(Tokens(real), Tokens(keys), allowed=allowed)
            cross = Context(layout, seen, training, memory=layer.memory_of(memory, keys))
        return layer, layout.gather(x), Context(layout, pattern, training, cross=cross)

    def leave(
        self, y: Tensor, context: Context, unpadded: bool, records: list[Record] | None
    ) -> Any:
        y = context.layout.spread(ops.cast(y, self.compute_dtype))
        y = self.hand_on(y, False if unpadded else context.pattern.queries.mask)
        return y if records is None else (y, *self.scores(records))

    def scores(self, records: list[Record]) -> list[Any]:
        return [record.weights for record in records]


class EncoderCall(BlockCall):
    masked_inputs: ClassVar = [Masked("inputs", ("mask", "inputs_mask"))]
    is_causal = False

    def build(self, inputs_shape: Shape) -> None:
        self.build_parts(inputs_shape, None)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        use_causal_mask: bool = False,
        positions: Tensor | None = None,
        attention_bias: Tensor | None = None,
    ) -> Any:
        mask = first_given(mask, inputs_mask)
        layer, x, context = self.enter(
            *(inputs, mask, training_of(training), use_causal_mask),
            segment_ids=segment_ids,
            positions=positions,
            attention_mask=attention_mask,
            attention_bias=attention_bias,
        )
        with recording(return_attention_scores) as records, internals.autocast(self):
            y, _ = layer.forward(x, context)
        unpadded = is_declared_unpadded(inputs, mask)
        return self.leave(y, context, unpadded, records if return_attention_scores else None)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


class DecoderCall(BlockCall):
    masked_inputs: ClassVar = [*EncoderCall.masked_inputs, Masked("memory", ("memory_mask",))]
    is_causal = True

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self.build_parts(inputs_shape, memory_shape)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        use_causal_mask: bool = True,
        positions: Tensor | None = None,
        attention_bias: Tensor | None = None,
    ) -> Any:
        mask = first_given(mask, inputs_mask)
        layer, x, context = self.enter(
            *(inputs, mask, training_of(training), use_causal_mask),
            segment_ids=segment_ids,
            positions=positions,
            attention_mask=attention_mask,
            attention_bias=attention_bias,
            memory=memory,
            memory_mask=memory_mask,
            cross_attention_mask=cross_attention_mask,
        )
        with recording(return_attention_scores) as records, internals.autocast(self):
            y, _ = layer.forward(x, context)
        unpadded = is_declared_unpadded(inputs, mask)
        return self.leave(y, context, unpadded, records if return_attention_scores else None)

    def compute_output_shape(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> Shape:
        return inputs_shape


def build_part(part: keras.Layer, *shapes: Shape) -> None:
    """Ours are told their shapes. Keras builds a user's layer as it would in a Functional model."""
    if hasattr(part, "made_by") or signatures.is_ours(type(part)):
        part.build(*shapes)
        return
    outputs = part(*(keras.KerasTensor(shape, part.compute_dtype) for shape in shapes))
    if (width := keras.tree.flatten(outputs)[0].shape[-1]) != shapes[0][-1]:
        raise ValueError(f"`{part.name}` must keep the width, {shapes[0][-1]}, but gives {width}.")


def _ours_or_pytorchs(layer: Any, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(x, Context) for x in (*args, *kwargs.values())):
        return type(layer).forward(layer, *args, **kwargs)
    return keras.Operation.__call__(layer, *args, **kwargs)


def training_of(given: bool | None) -> bool | None:
    """A subclass's `call` need not hand it on."""
    return internals.is_training() or None if given is None else given


def first_given(*arguments: Any) -> Any:
    return next((x for x in arguments if x is not None), None)
