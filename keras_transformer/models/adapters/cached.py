"""Decoding a Functional model with a cache, by running its graph in two parts.

What depends on the source alone runs once. The rest runs on the new tokens only: our blocks and
attentions by their `decode_step`, and whatever treats each token by itself as it is.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from keras_transformer import internals
from keras_transformer._common import Tensor
from keras_transformer.layers import (
    Decoder,
    DecoderBlock,
    Encoder,
    EncoderBlock,
    MultiHeadAttention,
    PositionalEncoding,
    TokenEmbedding,
)
from keras_transformer.layers.masks import as_mask, count_from
from keras_transformer.layers.parts import is_stock
from keras_transformer.models.adapters.calls import (
    Call,
    Slot,
    Values,
    descendants,
    filled,
    leading_to,
    unfold,
)
from keras_transformer.models.adapters.full_pass import FullPass, as_logits, for_each_row
from keras_transformer.models.adapters.per_token import is_per_token
from keras_transformer.models.protocol import Nest, OutputWeights

BLOCKS = (DecoderBlock, Decoder, EncoderBlock, Encoder)
_NEED_THE_WHOLE_TARGET = ("attention_mask", "cross_attention_mask", "segment_ids", "positions")


# From a block's inputs, cache and memory, to its outputs and the next cache.
StandIn = Callable[[Tensor, Nest, Nest], tuple[Tensor, Nest]]


class Stateful(NamedTuple):
    """A call that needs more than its new tokens: a cache, a memory, or both."""

    x: Slot
    mask: Any  # as the call gives it: a slot, False for none, or None for Keras's
    has_cache: bool
    memory: Slot | None = None
    memory_mask: Any = None


@dataclasses.dataclass(frozen=True)
class CachedDecoder:
    """Its memory and its state are dicts, keyed by the number of a call's or an input's slot."""

    full_pass: FullPass
    source: Slot | None
    target: Slot
    once: list[Call]
    each_step: list[Call]
    stateful: dict[Call, Stateful]
    last: Slot  # what `head` reads or, without one, the model's output
    head: keras.Layer | None  # a `Dense` or a `TokenEmbedding` that gives the logits

    @classmethod
    def of(cls, full_pass: FullPass) -> Self | None:
        """None, unless the model has a graph and every call on the target is known to suit."""
        if (graph := unfold(full_pass.model)) is None:
            return None
        inputs, calls, outputs = graph
        sides = dict(zip(keras.tree.flatten(full_pass.layout), inputs, strict=True))
        (output,) = (slot for slot in outputs if len(slot.shape) == 3)
        last, head = _find_head(output, calls)
        calls = leading_to([last], calls)
        of_target = descendants(sides["target"], calls)
        each_step = [call for call in calls if call.outputs[0] in of_target]
        used = {last, *(slot for call in each_step for slot in call.inputs)}
        stateful = {}
        for call in each_step:
            if (found := _stateful(call, of_target)) and not used.intersection(call.outputs[1:]):
                stateful[call] = found
            elif not (_counts_positions(call) or is_per_token(call, of_target)):
                return None
            if call.kwargs.get("training"):
                return None
        once = [call for call in calls if call not in each_step]
        ends = sides.get("source"), sides["target"]
        return cls(full_pass, *ends, once, each_step, stateful, last, head)

    @property
    def with_memory(self) -> dict[Call, str]:
        """The calls that attend to the source, and where `encode` puts what they need."""
        return {call: _key(call) for call, part in self.stateful.items() if part.memory}

    def encode(self, source: Tensor) -> Nest:
        assert self.source is not None
        padded = self.full_pass.padded_source(source)
        values: Values = {self.source: ops.cast(padded, self.source.dtype)}
        for call in self.once:
            call.run(values)
        memory: dict[str, Any] = {"rows": ops.zeros((ops.shape(source)[0],), "int32")}
        for call, part in self.stateful.items():
            if part.memory is not None:
                x = values[part.memory]
                keys = call.operation.cache_memory(x)
                memory[_key(call)] = _with_any(keys, _mask(part.memory_mask, x, values))
        for slot in self._read_by_tokens():
            memory[f"slot_{slot.number}"] = _with_any(values[slot], internals.mask_of(values[slot]))
        return memory

    def empty_state(self, rows: Tensor, length: Tensor | None) -> Nest:
        caches = {
            _key(call): call.operation.empty_cache(rows, length)
            for call, part in self.stateful.items()
            if part.has_cache
        }
        return {"growing" if length is None else "fixed": caches}

    def output_weights(self, ids: Tensor | None) -> OutputWeights:
        if self.head is None:
            return ()
        if isinstance(self.head, TokenEmbedding):
            rows = self.head.matrix()
            weights = [ops.transpose(rows if ids is None else ops.take(rows, ids, axis=0))]
        else:
            weights = [self.head.kernel, *([self.head.bias] if self.head.use_bias else [])]
            weights = [x if ids is None else ops.take(x, ids, axis=-1) for x in weights]
        return tuple(ops.cast(ops.convert_to_tensor(x), self.head.compute_dtype) for x in weights)

    def next_logits(
        self,
        ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        weights: OutputWeights,
        sentences: Tensor | None = None,
        stand_ins: Mapping[keras.Layer, StandIn] | None = None,
    ) -> tuple[Tensor, Nest]:
        """The logits that follow the last of `ids` `(rows, T)`, and the next state.

        Args:
            sentences: Each row's place in `memory`, unless all have equally many rows.
            stand_ins: What an export runs in place of some blocks.
        """

        def by_row(x: Tensor) -> Tensor:
            if sentences is None:
                return for_each_row(x, ops.shape(ids)[0])
            return ops.take(x, sentences, axis=0)

        values: Values = {self.target: ops.cast(ids, self.target.dtype)}
        for slot in self._read_by_tokens():
            x, *mask = map(by_row, memory[f"slot_{slot.number}"])
            values[slot] = internals.with_mask(x, *mask) if mask else x
        ((kind, caches),) = state.items()
        caches = dict(caches)
        for call in self.each_step:
            key = _key(call)
            seen = memory[key] if call in self.with_memory else ()
            if seen and stand_ins and call.operation in stand_ins:
                x = values[self.stateful[call].x]
                values[call.outputs[0]], caches[key] = stand_ins[call.operation](
                    x, caches[key], seen
                )
            elif call in self.stateful:
                seen = seen if sentences is None else keras.tree.map_structure(by_row, seen)
                self._advance(call, values, position, seen, caches, kind == "fixed")
            elif _counts_positions(call):
                first = ops.reshape(ops.cast(position, "int32"), (-1,))
                call.run(values, positions=count_from(first, ops.shape(ids)[1]))
            else:
                call.run(values)
        return self._logits(values[self.last][:, -1], weights), {kind: caches}

    def _advance(
        self, call: Call, values: Values, position: Tensor, seen: Nest, caches: Nest, fixed: bool
    ) -> None:
        part, layer, key = self.stateful[call], call.operation, _key(call)
        x = values[part.x]
        mask = _mask(part.mask, x, values)
        if part.has_cache:
            # Only a search has a cache that grows, and it never writes padding.
            padding = {"mask": mask} if fixed else {"padded": False}
            y, caches[key] = layer.decode_step(x, position, caches[key], *seen, **padding)
        else:
            x = ops.cast(x, layer.compute_dtype)
            y = layer.attend_to_memory(x, *seen, query_mask=mask if fixed else None)
        values[call.outputs[0]] = internals.with_mask(y, mask)

    def _logits(self, x: Tensor, weights: OutputWeights) -> Tensor:
        if self.head is None:
            return as_logits(x) if self.full_pass.gives_probabilities else x
        kernel, *bias = weights or self.output_weights(None)
        logits = ops.matmul(ops.cast(x, kernel.dtype), kernel)
        return ops.add(logits, *bias) if bias else logits

    def _read_by_tokens(self) -> list[Slot]:
        """What comes from the source, and a call with no memory of its own reads at each step."""
        of_source = {self.source, *(slot for call in self.once for slot in call.outputs)}
        read = (
            slot for call in self.each_step if call not in self.stateful for slot in call.inputs
        )
        return list(dict.fromkeys(slot for slot in read if slot in of_source))


def _stateful(call: Call, of_target: set[Slot]) -> Stateful | None:
    """What a call of one of our attending layers needs, if it sees no later token."""
    layer = call.operation
    if type(layer) not in (*BLOCKS, MultiHeadAttention) or not is_stock(layer):
        return None
    given = call.arguments
    if any(given.get(name) is not None for name in _NEED_THE_WHOLE_TARGET):
        return None
    if type(layer) in BLOCKS:
        mask, memory = _first(given["mask"], given["inputs_mask"]), given.get("memory")
        found = Stateful(given["inputs"], mask, True, memory, given.get("memory_mask"))
    elif given["key"] not in (None, given["value"]):
        return None
    else:
        of_keys = _first(given["mask"], given["value_mask"], given["key_mask"])
        of_queries = False if given["mask"] is False else given["query_mask"]
        found = Stateful(given["query"], of_keys, True)
        if given["value"] != given["query"]:
            found = Stateful(given["query"], of_queries, False, given["value"], of_keys)
        if not found.has_cache and (layer.positions or layer.sliding_window):
            return None
    in_order = found.x in of_target and (found.mask in (None, False) or found.mask in of_target)
    apart = found.memory not in of_target and found.memory_mask not in of_target
    return found if in_order and apart and given["use_causal_mask"] == found.has_cache else None


def _counts_positions(call: Call) -> bool:
    if type(call.operation) is not PositionalEncoding:
        return False
    return call.arguments["positions"] is None and call.arguments["segment_ids"] is None


def _find_head(output: Slot, calls: list[Call]) -> tuple[Slot, keras.Layer | None]:
    """Where the model ends in a product and perhaps a softmax: that product's input and layer."""
    makers = {slot: call for call in calls for slot in call.outputs}
    call = makers[output]
    if _is_softmax(call.operation):
        call = makers[call.inputs[0]]
    layer = call.operation
    if type(layer) is TokenEmbedding and call.kwargs.get("vectors") is not None:
        return call.kwargs["vectors"], layer
    plain = (keras.activations.linear, keras.activations.softmax)[: 1 + (output in call.outputs)]
    if type(layer) is keras.layers.Dense and layer.activation in plain:
        return (output, None) if layer.quantization_mode else (call.inputs[0], layer)
    return output, None


def _is_softmax(operation: keras.Operation) -> bool:
    if type(operation) is keras.layers.Activation:
        return operation.activation is keras.activations.softmax
    return type(operation).__name__ == "Softmax" and operation.axis in (-1, 2)


def _mask(given: Any, x: Tensor, values: Values) -> Tensor | None:
    return as_mask(internals.mask_of(x) if given is None else filled(given, values))


def _first(*arguments: Any) -> Any:
    return next((x for x in arguments if x is not None), None)


def _with_any(x: Nest, mask: Tensor | None) -> tuple[Nest, ...]:
    return (x,) if mask is None else (x, mask)


def _key(call: Call) -> str:
    return f"call_{call.outputs[0].number}"
