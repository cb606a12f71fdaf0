"""How `MultiHeadAttention` is called, checked, cached and copied from Keras's."""

from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_transformer.layers.context import Context
from keras_transformer.layers.dot_product import check_same_length
from keras_transformer.layers.keras_support import own_call, signatures
from keras_transformer.layers.keras_support.calls import (
    SequenceLayer,
    first_given,
    step_over_memory,
    training_of,
)
from keras_transformer.layers.keras_support.unmasked import is_declared_unpadded
from keras_transformer.layers.keras_support.wiring import Masked
from keras_transformer.layers.kernels.attention import PositionBias
from keras_transformer.layers.kernels.cache import Cache, Step, empty_cache
from keras_transformer.layers.kernels.real_tokens import Live
from keras_transformer.layers.layout import Layout
from keras_transformer.layers.masks import (
    as_mask,
    joined_masks,
    pattern_between,
    refuse_additive,
    refuse_rounded_positions,
    shift_between,
)
from keras_transformer.layers.positions import RelativeBias, bias_at
from keras_transformer.layers.recording import is_recording, recording
from keras_transformer.support import internals
from keras_transformer.support.common import (
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_sequence,
)


class AttentionLayer(SequenceLayer):
    masked_inputs: ClassVar = [
        Masked("query", ("query_mask",), needed=False),
        Masked("value", ("value_mask", "key_mask", "mask")),
    ]
    scale: float | None = None  # of the scores, if an export's kernels already hold `1 / sqrt(d)`

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        segment_ids: Tensor | None = None,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        attention_bias: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        key = value if key is None else key
        check_same_length(key.shape[1], value.shape[1])
        if positions is not None and not self.reads_positions:
            raise ValueError('Only "rotary" or "relative" attention can be given `positions`.')
        of_queries = self.output_mask(
            {"query": query, "value": value, "query_mask": query_mask, "mask": mask}
        )
        checked, of_keys = self.mask_for("value", value, joined_masks(mask, value_mask, key_mask))
        padding = {"query_mask": query_mask, "value_mask": value_mask, "key_mask": key_mask}
        x = refuse_additive(ops.cast(query, self.compute_dtype), False, mask=mask, **padding)
        x = refuse_additive(x, only_0_and_1=self.is_strict, attention_mask=attention_mask)
        real = as_mask(of_queries)
        rules = segment_ids, positions, attention_mask, attention_bias
        pattern = pattern_between(query, key, real, of_keys, use_causal_mask, *rules)
        x = refuse_rounded_positions(x, pattern.keys) if self.is_strict else x
        counts = (self.reads_positions or self.sliding_window) and not self.count_padding
        if counts and not (use_causal_mask or query is key or positions is not None):
            pattern = pattern._replace(first=shift_between(pattern, query, key))

        layout, memory = self.layout_of(x, real), None
        if not (query is key is value is checked and real is of_keys):  # else `x` serves
            memory = self.memory_of(checked, of_keys)
            if key is not value:
                keys = memory.layout.gather(ops.cast(key, self.compute_dtype))
                memory = memory._replace(keys=keys)
        context = Context(layout, pattern, training_of(training), memory=memory)
        with recording(return_attention_scores) as records, internals.autocast(self):
            y, _ = self.forward(layout.gather(x), context)
        y = layout.spread(ops.cast(y, self.compute_dtype))
        y = self.hand_on(y, False if is_declared_unpadded(query, of_queries) else real)
        return (y, records[0].weights) if return_attention_scores else y

    def output_mask(self, given: dict[str, Any]) -> Any:
        """The queries'. In self-attention, `mask` serves them too."""
        query, mask = given["query"], given.get("mask")
        if mask is False:
            return False
        own = mask if query is given["value"] else None
        return first_given(given.get("query_mask"), own, internals.mask_of(query))

    def compute_mask(self, query: Tensor, previous_mask: Any = None) -> Tensor | None:
        query = keras.tree.flatten(query)[0]
        return None if previous_mask is False else internals.mask_of(query)  # `mask` is the keys'

    @property
    def reads_positions(self) -> bool:
        return bool(self.positions) or signatures.overrides(self, "position_bias")

    def kernel_options(self, context: Context) -> dict[str, Any]:
        """For `attend_with_each_head`."""
        over_cached_memory = context.step is not None and context.memory is not None
        has_own_keys = context.memory is None and context.step is None
        has_no_other_rule = context.pattern.allowed is None and context.pattern.first is None
        return {
            "position_bias": self._bias_by_distance(context.pattern.causal),
            "dropout": self.dropout.draw(context.training),
            "scale": self.scale,
            "whole": is_recording() or over_cached_memory,
            "sees_itself": self.is_strict
            and has_own_keys
            and has_no_other_rule
            and not is_recording(),
        }

    def _bias_by_distance(self, causal: bool) -> PositionBias | None:
        table = None if self.relative_bias is None else self.relative_bias.table(causal)
        if not signatures.overrides(self, "position_bias"):
            if table is None:
                return None
            return PositionBias(
                lambda distances: bias_at(table, distances), RelativeBias.MAX_DISTANCE
            )

        def at(distances: Tensor) -> Tensor:
            own = ops.cast(self.position_bias(ops.cast(distances, "float32")), "float32")
            return own if table is None else own + bias_at(table, distances)

        return PositionBias(at)

    # Decoding.

    def empty_kv_cache(self, rows: Tensor, length: Tensor | None) -> Cache:
        heads, dtype = self.num_key_value_heads, self.compute_dtype
        return empty_cache(rows, heads, length, self.head_dim, dtype)

    def check_memory(self, memory: object) -> None:
        if memory is not None and (self.reads_positions or self.sliding_window):
            raise ValueError("Only attention without positions or a window can cache a memory.")

    def attend_to_memory(
        self, x: Tensor, memory: Any, mask: Tensor | None = None, live: Live | None = None
    ) -> Tensor:
        """Cross-attention of `(B * K, T, D)`, to what `cache_memory` gave. `mask` is of `x`."""
        layout = Layout(ops.shape(x)[0], ops.shape(x)[1], as_mask(mask))
        context = step_over_memory(memory, None, layout, Step.at(0), live)
        y, _ = self.forward(layout.gather(ops.cast(x, self.compute_dtype)), context)
        return layout.spread(y)

    def by_own_call(self, x: Tensor, context: Context) -> Tensor:
        return own_call.as_attention(self, x, context)

    # Sizes and configs.

    def check_arguments(self) -> None:
        sizes = "num_heads", "key_dim", "num_key_value_heads", "sliding_window", "rotary_base"
        check_positive(**{name: getattr(self, name) for name in sizes})
        check_choice("positions", self.positions, (None, "rotary", "relative"))
        if self.num_heads % self.num_key_value_heads:
            raise ValueError(
                f"`num_key_value_heads` ({self.num_key_value_heads}) must divide `num_heads` "
                f"({self.num_heads})."
            )

    def widths(self, query: Shape, value: Shape, key: Shape | None) -> tuple[int, int, int]:
        """Those of the three inputs, if the heads fit them."""
        for name, shape in (("query", query), ("value", value), ("key", key or value)):
            check_sequence(name, shape)
        self.width = query[-1]
        if self.key_dim is None and self.width % self.num_heads:
            raise ValueError(
                f"{self.num_heads} heads do not divide the width, {self.width}. Change one of "
                "them, or give `key_dim`."
            )
        head_dim = self.key_dim or self.width // self.num_heads
        if self.positions == "rotary" and head_dim % 2:
            raise ValueError(f"Rotary positions need heads of even width, not {head_dim}.")
        scaling = np.array(1 if self.rotary_scaling is None else self.rotary_scaling, float)
        if scaling.shape not in ((), (head_dim // 2,)) or not (scaling > 0).all():
            raise ValueError(
                f"`rotary_scaling` must be a positive number, or {head_dim // 2} of them."
            )
        return self.width, value[-1], (key or value)[-1]

    def argument(self, name: str) -> Any:
        if name == "num_key_value_heads" and self.num_key_value_heads == self.num_heads:
            return None
        return self.dropout.rate if name == "dropout" else super().argument(name)

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> Shape:
        return query_shape

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["num_heads"] = np.array(self.num_heads)  # the kernels' shapes do not tell

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        stored = int(np.array(store["num_heads"])) if "num_heads" in list(store.keys()) else None
        if stored not in (None, self.num_heads):
            raise ValueError(
                f"The weights are for {stored} heads, but `{self.name}` has {self.num_heads}."
            )

    @classmethod
    def from_keras(cls, layer: keras.layers.MultiHeadAttention) -> Self:
        """A copy of a built `keras.layers.MultiHeadAttention`, with its weights."""
        if not layer.built:
            raise ValueError("The Keras layer has no weights yet. Call or build it first.")
        config = layer.get_config()
        sources = layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense
        query_width, key_width, value_width = (dense.kernel.shape[0] for dense in sources[:3])
        unsupported = {
            "value_dim": config["value_dim"] != config["key_dim"],
            "output_shape": tuple(layer.output_dense.kernel.shape[2:]) != (query_width,),
            "attention_axes": tuple(config["attention_axes"] or (1,)) != (1,),
            "use_gate": config.get("use_gate"),
        }
        if names := [name for name, found in unsupported.items() if found]:
            raise ValueError(f"This layer cannot copy Keras's with `{'`, `'.join(names)}` set.")
        shared = ("num_heads", "key_dim", "dropout", "sliding_window", "use_bias", "dtype")
        copy = cls(**{name: config[name] for name in shared})
        copy.build((None, None, query_width), (None, None, value_width), (None, None, key_width))
        targets = copy.query_dense, copy.key_dense, copy.value_dense, copy.output_dense
        for source, target in zip(sources, targets, strict=True):
            for theirs, ours in zip(source.weights, target.weights, strict=True):
                ours.assign(ops.reshape(theirs, ours.shape))
        return copy
