"""Refusing, as a model runs, an attention that would see padding. `wiring` cannot see everywhere.

Within one outermost call, once an embedding has masked its ids, an attention's input needs a mask.
It may do without if it was declared unpadded, or if it comes only from a Functional model's floats.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_transformer.layers.keras_support import graphs
from keras_transformer.layers.masks import as_mask
from keras_transformer.support import internals
from keras_transformer.support.common import Tensor
from keras_transformer.support.refusals import checked


def marked(x: Tensor, mask: Any) -> Tensor:
    """`x`, now carrying a mask or, for False, the word that it has no padding."""
    if mask is False:
        internals.note(x, "unpadded", True)
    return internals.with_mask(x, as_mask(mask))


def is_declared_unpadded(x: Tensor, given: Any) -> bool:
    return given is False or (given is None and bool(internals.noted(x, "unpadded")))


def note_embedding(layer: keras.Layer, mask: Tensor) -> None:
    """Say that an embedding has made this mask."""
    if (call := _outermost_call()) is not None:
        call.masks.append((layer, mask))


@contextlib.contextmanager
def with_padding(layer: keras.Layer, mask: Tensor | None) -> Iterator[None]:
    """While a user's part runs on rows with this mask, it must not lose it either."""
    masks = call.masks if (call := _outermost_call()) and mask is not None else []
    masks.append((layer, mask))
    place = len(masks) - 1
    try:
        yield
    finally:
        del masks[place]


def refuse_hidden_padding(layer: keras.Layer, name: str, x: Tensor, mask: Tensor | None) -> Tensor:
    """`x`, which is the argument `name` of an attending layer, and carries `mask`."""
    call = _outermost_call()
    if call is None or call.model is layer or keras.backend.is_keras_tensor(x):
        return x
    argument = next(masked for masked in layer.masked_inputs if masked.name == name).mask_names[0]
    if mask is not None:
        return _refuse_a_mask_of_ones(x, mask, call, f"Pass `{argument}=` to `{layer.name}`.")
    embedding = call.masks[0][0] if call.masks else call.keras_embedding
    if embedding and not is_declared_unpadded(x, None) and (layer, name) not in call.of_floats:
        raise ValueError(
            f"`{embedding.name}` has padding, but `{name}` reaches `{layer.name}` with no mask, "
            "so it could attend to padding. Keras drops a mask in arithmetic and in some layers. "
            f"Pass `{argument}=`, or `{argument}=False` if there is no padding."
        )
    return x


def _refuse_a_mask_of_ones(x: Tensor, mask: Tensor, call: "_Call", advice: str) -> Tensor:
    """Keras's `Concatenate` gives one, if it joins masked channels to unmasked ones."""
    made = [own for _, own in call.masks if len(own.shape) == len(mask.shape)]
    if not made or any(mask is own for own in made) or not call.joins_channels:
        return x
    alike = ops.stack([ops.all(ops.equal(ops.shape(own), ops.shape(mask))) for own in made])
    full = ops.stack([ops.all(own) for own in made])
    wrong = ops.all(mask) & ops.any(alike) & ~ops.any(alike & full)
    return checked(x, wrong, f"`Concatenate` has unmasked the padding. {advice}")


class _Call:
    """What is known of one outermost call."""

    def __init__(self, model: keras.Layer) -> None:
        self.model = model
        self.masks: list[tuple[keras.Layer, Tensor]] = []

    @functools.cached_property
    def keras_embedding(self) -> keras.Layer | None:
        """Keras's own layers do not tell when they have run, so they count from the start."""
        found = (x for x in internals.all_layers_in(self.model) if not hasattr(x, "pad_id"))
        return next(filter(_makes_a_mask, found), None)

    @functools.cached_property
    def joins_channels(self) -> bool:
        parts = internals.all_layers_in(self.model)
        return any(isinstance(x, keras.layers.Concatenate) and x.axis in (-1, 2) for x in parts)

    @functools.cached_property
    def of_floats(self) -> set[tuple[keras.Layer, str]]:
        """The layers' arguments that come from nothing but the model's own float inputs."""
        inputs, calls, _ = graphs.unfold(self.model) or ([], [], [])
        padded = {slot for slot in inputs if "float" not in slot.dtype and slot.dtype != "uint8"}
        uses: dict[bool, set[tuple[keras.Layer, str]]] = {False: set(), True: set()}
        for call in calls:
            is_layer = isinstance(call.operation, keras.Layer)
            parts = internals.all_layers_in(call.operation) if is_layer else []
            may_pad = bool(padded.intersection(call.inputs)) or any(map(_makes_a_mask, parts))
            padded.update(call.outputs if may_pad else ())
            for part, name, slot in _attended(call, parts):
                uses[slot in padded if isinstance(slot, graphs.Slot) else may_pad].add((part, name))
        return uses[False] - uses[True]


def _attended(call: graphs.Call, parts: list[Any]) -> Iterator[tuple[keras.Layer, str, Any]]:
    """Each masked argument of a call or of a layer inside it, and its slot if that is known."""
    for part in parts:
        for masked in getattr(part, "masked_inputs", ()):
            given = part.bind(call.args, call.kwargs) if part is call.operation else {}
            yield part, masked.name, given.get(masked.name)


def _makes_a_mask(layer: Any) -> bool:
    if isinstance(layer, keras.layers.Embedding):
        return layer.mask_zero or getattr(layer, "pad_id", None) is not None
    if isinstance(layer, keras.Model) or hasattr(layer, "made_by"):
        return False
    # Keras's tutorials put an embedding in a layer whose own `compute_mask` marks the padding.
    embeds = any(isinstance(part, keras.layers.Embedding) for part in internals.layers_in(layer))
    has_own_mask = type(layer).compute_mask is not keras.Layer.compute_mask
    return isinstance(layer, keras.layers.Masking) or (embeds and has_own_mask)


def _outermost_call() -> _Call | None:
    return None if internals.is_finding_shapes() else internals.kept_for_this_call(_Call)
