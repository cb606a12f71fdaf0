"""Decoding a Functional model with a cache, by running its graph in two parts.

What depends on the source alone runs once. The rest runs on the new tokens only: our blocks and
attentions by their `decode_step`, and whatever treats each token by itself as it is.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import keras
from keras import ops

from keras_transformer.layers import (
    BahdanauAttention,
    LuongAttention,
    MultiHeadAttention,
    PositionalEncoding,
    TokenEmbedding,
    output,
)
from keras_transformer.layers.keras_support import signatures
from keras_transformer.layers.keras_support.calls import first_given, keeps_cache
from keras_transformer.layers.keras_support.graphs import (
    Call,
    Slot,
    Values,
    descendants,
    filled,
    leading_to,
    slots_in,
    unfold,
)
from keras_transformer.layers.keras_support.per_token import is_per_token
from keras_transformer.layers.masks import as_mask, count_from
from keras_transformer.models.adapters.full_pass import FullPass, as_logits, for_each_row
from keras_transformer.models.protocol import Live, Nest, OutputWeights
from keras_transformer.support import internals
from keras_transformer.support.common import Tensor

_NEED_THE_WHOLE_TARGET = (
    *("attention_mask", "cross_attention_mask", "attention_bias", "segment_ids", "positions"),
)
_OTHER_ATTENTIONS = {
    *(BahdanauAttention, LuongAttention, keras.layers.Attention, keras.layers.AdditiveAttention),
    *(keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention),
}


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

    skips_empty_beams: ClassVar = True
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
        (logits,) = (slot for slot in outputs if len(slot.shape) == 3)
        last, head = _find_head(logits, calls)
        calls = leading_to([last], calls)
        of_target = descendants(sides["target"], calls)
        each_step = [call for call in calls if call.outputs[0] in of_target]
        used = {last, *(slot for call in each_step for slot in call.inputs)}
        stateful = {}
        for call in each_step:
            if (found := _stateful(call, of_target)) and not used.intersection(call.outputs[1:]):
                stateful[call] = found
            elif not (_counts_positions(call) or _reads_no_other_token(call, of_target)):
                return None
            if call.kwargs.get("training"):
                return None
        once = [call for call in calls if call not in each_step]
        ends = sides.get("source"), sides["target"]
        return cls(full_pass, *ends, once, each_step, stateful, last, head)

    def encode(self, source: Tensor) -> Nest:
        assert self.source is not None
        padded = self.full_pass.padded_source(source)
        values: Values = {self.source: ops.cast(padded, self.source.dtype)}
        for call in self.once:
            call.run(values)
        memory: dict[str, Any] = {}
        for call, part in self.stateful.items():
            if part.memory is not None:
                x = values[part.memory]
                mask = _mask(part.memory_mask, x, values)
                memory[_key(call)] = call.operation.cache_memory(x, False if mask is None else mask)
        for slot in self._read_by_tokens():
            memory[f"slot_{slot.number}"] = _with_any(values[slot], internals.mask_of(values[slot]))
        return memory

    def empty_cache(self, memory: Nest, rows: Tensor, length: Tensor | None) -> Nest:
        caches = {
            _key(call): call.operation.empty_cache(rows, length)
            for call, part in self.stateful.items()
            if part.has_cache
        }
        return {"growing" if length is None else "fixed": caches}

    def output_weights(self, ids: Tensor | None = None) -> OutputWeights:
        if self.head is None:
            return ()
        if isinstance(self.head, TokenEmbedding):
            return self.head.output_layer().weights(ids)
        table = ops.transpose(self.head.kernel)
        return output.OutputLayer(table, self.head.bias, self.head.compute_dtype).weights(ids)

    def step(
        self,
        ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        weights: OutputWeights = (),
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        values: Values = {self.target: ops.cast(ids, self.target.dtype)}
        for slot in self._read_by_tokens():
            x, *own = (for_each_row(y, live) for y in memory[f"slot_{slot.number}"])
            values[slot] = internals.with_mask(x, *own) if own else x
        ((kind, caches),) = state.items()
        caches = dict(caches)
        for call in self.each_step:
            if part := self.stateful.get(call):
                x, key, layer = values[part.x], _key(call), call.operation
                carried, seen = _mask(part.mask, x, values), part.memory and memory[key]
                # Only a search has a cache that grows, and it never writes padding.
                mask, padded = (carried, True) if kind == "fixed" else (None, False)
                if part.has_cache:
                    y, caches[key] = layer.decode_step(
                        x, position, caches[key], seen, mask=mask, padded=padded, live=live
                    )
                else:
                    y = layer.attend_to_memory(x, seen, mask, live)
                values[call.outputs[0]] = internals.with_mask(y, carried)
            elif _counts_positions(call):
                first = ops.reshape(ops.cast(position, "int32"), (-1,))
                call.run(values, positions=count_from(first, ops.shape(ids)[1]))
            else:
                call.run(values)
        x = values[self.last][:, -1]
        if self.head is None:
            return as_logits(x) if self.full_pass.gives_probabilities else x, {kind: caches}
        return output.logits(x, weights or self.output_weights()), {kind: caches}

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
    if not keeps_cache(layer):
        return None
    given = call.arguments
    if any(given.get(name) is not None for name in _NEED_THE_WHOLE_TARGET):
        return None
    if not isinstance(layer, MultiHeadAttention):
        mask, memory = first_given(given["mask"], given["inputs_mask"]), given.get("memory")
        found = Stateful(given["inputs"], mask, True, memory, given.get("memory_mask"))
    elif given["key"] not in (None, given["value"]):
        return None
    else:
        of_keys = first_given(given["mask"], given["value_mask"], given["key_mask"])
        of_queries = False if given["mask"] is False else given["query_mask"]
        found = Stateful(given["query"], of_keys, True)
        if given["value"] != given["query"]:
            found = Stateful(given["query"], of_queries, False, given["value"], of_keys)
        if not found.has_cache and (layer.reads_positions or layer.sliding_window):
            return None
    in_order = found.x in of_target and (found.mask in (None, False) or found.mask in of_target)
    apart = found.memory not in of_target and found.memory_mask not in of_target
    return found if in_order and apart and given["use_causal_mask"] == found.has_cache else None


def _reads_no_other_token(call: Call, of_target: set[Slot]) -> bool:
    if type(call.operation) not in _OTHER_ATTENTIONS:
        return is_per_token(call, of_target)
    arguments = call.arguments
    query, *others = slots_in(list(arguments.values()))
    by_place = arguments.get("use_causal_mask") or arguments.get("attention_mask") is not None
    by_place = by_place or call.operation.get_config().get("sliding_window")
    return query in of_target and not of_target.intersection(others) and not by_place


def _counts_positions(call: Call) -> bool:
    if not isinstance(call.operation, PositionalEncoding) or signatures.overrides(
        call.operation, "call"
    ):
        return False
    return call.arguments["positions"] is None and call.arguments["segment_ids"] is None


def _find_head(logits: Slot, calls: list[Call]) -> tuple[Slot, keras.Layer | None]:
    """Where the model ends in a product and perhaps a softmax: that product's input and layer."""
    makers = {slot: call for call in calls for slot in call.outputs}
    call = makers[logits]
    if _is_softmax(call.operation):
        call = makers[call.inputs[0]]
    layer = call.operation
    if type(layer) is TokenEmbedding and call.kwargs.get("vectors") is not None:
        return call.kwargs["vectors"], layer
    plain = (keras.activations.linear, keras.activations.softmax)[: 1 + (logits in call.outputs)]
    if type(layer) is keras.layers.Dense and layer.activation in plain:
        return (logits, None) if layer.quantization_mode else (call.inputs[0], layer)
    return logits, None


def _is_softmax(operation: keras.Operation) -> bool:
    if type(operation) is keras.layers.Activation:
        return operation.activation is keras.activations.softmax
    return type(operation).__name__ == "Softmax" and operation.axis in (-1, 2)


def _mask(given: Any, x: Tensor, values: Values) -> Tensor | None:
    return as_mask(internals.mask_of(x) if given is None else filled(given, values))


def _with_any(x: Nest, mask: Tensor | None) -> tuple[Nest, ...]:
    return (x,) if mask is None else (x, mask)


def _key(call: Call) -> str:
    return f"call_{call.outputs[0].number}"
