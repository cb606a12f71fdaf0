"""Running a part through Keras's `__call__`, on padded rows, from inside a forward pass.

Our own parts need none of this. It is for a user's layer, for a subclass with a `call` of its own,
and for what only `__call__` does: gradient checkpointing and activity losses.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_transformer.layers.keras_support import signatures, unmasked
from keras_transformer.layers.keras_support.per_token import treats_tokens_alone
from keras_transformer.layers.keras_support.unmasked import marked
from keras_transformer.layers.kernels.recompute import is_recomputing
from keras_transformer.layers.recording import is_recording, record
from keras_transformer.support import internals
from keras_transformer.support.common import Tensor

if TYPE_CHECKING:
    from keras_transformer.layers.context import Context


def is_forward(layer: keras.Layer) -> bool:
    """Whether the layer's `forward` is all that its `call` computes."""
    return not signatures.overrides(layer, "call")


def is_needed(layer: keras.Layer, context: "Context") -> bool:
    if not (is_forward(layer) and layer.built):
        return True
    may_recompute = internals.has_remat_scope(layer) and not (is_recomputing() or is_recording())
    return context.step is None and (may_recompute or layer.activity_regularizer is not None)


@contextlib.contextmanager
def scope_of(layer: keras.Layer) -> Iterator[None]:
    """As in `__call__`: ops get the layer's name, and its variables its precision."""
    with keras.name_scope(layer.name), internals.autocast(layer):
        yield


def on_rows(layer: Any, x: Tensor, context: "Context") -> Tensor:
    if not isinstance(layer, keras.Layer):  # an export's function
        return layer(x)
    if is_forward(layer) and hasattr(layer, "on_rows"):
        return layer.on_rows(x, context)
    (mask, segments, positions), training = context.pattern.queries, context.training
    alone = treats_tokens_alone(layer)
    if alone and layer.activity_regularizer is None:
        if is_forward(layer):
            return layer(x, training=training)
        x = ops.expand_dims(x, 0)
        if mask is not None:  # padding may have rows, which a loss that the part adds would read
            mask = ops.expand_dims(context.layout.for_each_row(mask), 0)
            x = ops.where(ops.expand_dims(mask, -1), x, ops.zeros((), x.dtype))
        y = layer(_for(layer, x, mask), training=training)
        return ops.cast(y[0], x.dtype)

    arguments = {"segment_ids": segments, "positions": positions}
    arguments = {k: v for k, v in arguments.items() if k in signatures.parameters(layer.call)}
    if not alone and context.step is not None:
        _refuse_other_tokens(layer, "a cached step does not have", "")
    if context.pattern.causal and any(map(_looks_ahead, internals.all_layers_in(layer))):
        raise ValueError(f'`{layer.name}` sees later tokens. In a decoder, use `padding="causal"`.')
    if not alone and segments is not None and "segment_ids" not in arguments:
        advice = " If not, give each text a row, as `make_dataset(..., packed=False)` does."
        _refuse_other_tokens(layer, "in a packed row belong to other texts", advice)
    y = layer(_for(layer, context.layout.spread(x), mask), **arguments, training=training)
    return context.layout.gather(ops.cast(y, x.dtype))


def _looks_ahead(layer: Any) -> bool:
    is_wide = (
        getattr(layer, "padding", None) == "same" and max(getattr(layer, "kernel_size", (1,))) > 1
    )
    return is_wide or isinstance(layer, keras.layers.Bidirectional)


def _refuse_other_tokens(layer: keras.Layer, which: str, advice: str) -> None:
    raise ValueError(
        f"`{layer.name}` may read other tokens, which {which}. If it treats each token alone, give "
        f"{type(layer).__name__} the attribute `per_token = True`.{advice}"
    )


def as_block(layer: Any, x: Tensor, context: "Context") -> Tensor:
    pattern, cross = context.pattern, context.cross
    inputs = [_for(layer, context.layout.spread(x), pattern.queries.mask)]
    needed = _rules(context) | {"attention_mask": pattern.allowed}
    masks, names = {"mask": pattern.queries.mask}, [*signatures.parameters(layer.call), "", ""]
    if "use_causal_mask" in names or getattr(layer, "is_causal", False) != pattern.causal:
        needed["use_causal_mask"] = pattern.causal
    if cross is not None:
        masks["memory_mask"] = cross.pattern.keys.mask
        memory = _for(layer, cross.memory.layout.spread(cross.memory.values), masks["memory_mask"])
        needed["cross_attention_mask"] = cross.pattern.allowed
        if "memory" in names or names[1] in ("", "training", "mask"):
            needed["memory"] = memory
        else:
            inputs.append(memory)
    y = _call(layer, inputs, needed, _declared(layer, masks), context)
    return context.layout.gather(ops.cast(y, x.dtype))


def as_attention(layer: Any, x: Tensor, context: "Context") -> Tensor:
    """It is called as Keras's `MultiHeadAttention` is."""
    pattern, memory = context.pattern, context.memory
    query = value = _for(layer, context.layout.spread(x), pattern.queries.mask)
    if memory is not None:
        value = _for(layer, memory.layout.spread(memory.values), pattern.keys.mask)
    needed = _rules(context)
    optional = _declared(
        layer, {"query_mask": pattern.queries.mask, "value_mask": pattern.keys.mask}
    )
    is_ours, lengths = hasattr(layer, "has_cache"), [ops.shape(y)[1] for y in (query, value)]
    if is_ours and signatures.accepted(layer.call, {"use_causal_mask": True}):
        needed |= {"attention_mask": pattern.allowed, "use_causal_mask": pattern.causal or None}
    elif (mask := pattern.mask(*lengths)) is not None:
        mask = ops.broadcast_to(mask, (context.layout.rows, mask.shape[1], *lengths))
        needed |= {
            "attention_mask": mask[:, 0] if mask.shape[1] == 1 else mask,
            "segment_ids": None,
        }
    tells_scores = "return_attention_scores" in signatures.parameters(layer.call)
    if is_recording() and tells_scores and not is_ours:
        optional["return_attention_scores"] = True
    y = _call(layer, [query, value], needed, optional, context)
    if "return_attention_scores" in optional:
        y, weights = y
        record(layer, weights)
    return context.layout.gather(ops.cast(y, x.dtype))


def _rules(context: "Context") -> dict[str, Any]:
    _, segments, positions = context.pattern.keys
    return {"segment_ids": segments, "positions": positions, "attention_bias": context.pattern.bias}


def _declared(layer: Any, masks: dict[str, Tensor | None]) -> dict[str, Any]:
    """Our layers are told their masks, and False for none. Others get what their inputs carry."""
    if not hasattr(layer, "masked_inputs"):
        return {}
    return signatures.accepted_masks(
        layer.call, {k: False if v is None else v for k, v in masks.items()}
    )


def _call(
    layer: Any,
    inputs: list[Tensor],
    needed: dict[str, Any],
    optional: dict[str, Any],
    context: "Context",
) -> Any:
    needed = {name: value for name, value in needed.items() if value is not None}
    if missing := needed.keys() - signatures.accepted(layer.call, needed).keys():
        raise ValueError(
            f"`{layer.name}` must be given `{min(missing)}`, but {type(layer).__name__}.call does "
            "not take it. Add it, or `**kwargs`, and hand it on."
        )
    with unmasked.with_padding(layer, context.pattern.keys.mask):
        return layer(*inputs, **needed | optional, training=context.training)


def _for(layer: keras.Layer, x: Tensor, mask: Tensor | None) -> Tensor:
    """Keras warns of a mask that a layer does not support."""
    return marked(x, False if mask is None else mask) if layer.supports_masking else x
