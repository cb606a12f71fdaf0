"""Calling a user's model on a whole target, and decoding by doing so again for every token."""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_transformer.models.protocol import Live, Nest, OutputWeights
from keras_transformer.support.common import Shape, Tensor


@dataclasses.dataclass(frozen=True)
class FullPass:
    """A user's model as a function from a source and target ids to logits `(B, T, V)`."""

    model: keras.Model
    layout: Any  # the model's inputs, with "source" and "target" in place of tensors
    source_shape: Shape | None  # less the batch, with None for a free axis; None without a source
    reads_ids: bool
    target_length: int | None  # where the model takes only one
    pad_id: int | None
    gives_probabilities: bool = False

    def __call__(self, source: Tensor | None, target: Tensor) -> Tensor:
        sides = {"source": self.padded_source(source), "target": target}
        if self.target_length:
            sides["target"] = self._padded(target, self.target_length)
        inputs = keras.tree.map_structure(sides.get, self.layout)
        outputs = keras.tree.flatten(self.model(inputs, training=False))
        sequences = [x for x in outputs if x is not None and len(x.shape) == 3]
        if len(sequences) != 1 or sequences[0].shape[1] not in (None, sides["target"].shape[1]):
            found = ", ".join(str(tuple(x.shape)) for x in outputs if x is not None)
            raise ValueError(f"It gave {found} for a target of {tuple(sides['target'].shape)}.")
        logits = sequences[0][:, : ops.shape(target)[1]] if self.target_length else sequences[0]
        return as_logits(logits) if self.gives_probabilities else logits

    def padded_source(self, source: Tensor | None) -> Tensor | None:
        length = self.source_shape[0] if self.source_shape and self.reads_ids else None
        return self._padded(source, length) if length else source

    def _padded(self, ids: Tensor, length: int) -> Tensor:
        widths = [[0, 0], [0, length - ops.shape(ids)[1]]]
        return ops.reshape(ops.pad(ids, widths, constant_values=self.pad_id or 0), (-1, length))


class RepeatedPasses:
    """Decodes any model. The state is the ids so far, and the memory is the source itself."""

    skips_empty_beams = True

    def __init__(self, full_pass: FullPass, max_positions: int | None) -> None:
        self.full_pass, self.max_positions = full_pass, max_positions

    def encode(self, source: Tensor) -> Nest:
        return source

    def empty_cache(self, memory: Nest, rows: Tensor, length: Tensor | None) -> Nest:
        if length is None:
            return {"growing": ops.zeros((rows, 0), "int32")}
        return {"fixed": ops.zeros((rows, length), "int32") + (self.full_pass.pad_id or 0)}

    def output_weights(self, ids: Tensor | None) -> OutputWeights:
        return ()

    def step(
        self,
        ids: Tensor,
        position: Tensor,
        memory: Nest,
        state: Nest,
        weights: OutputWeights = (),
        live: Live | None = None,
    ) -> tuple[Tensor, Nest]:
        rows, count = ops.shape(ids)
        source = None if self.full_pass.source_shape is None else for_each_row(memory, live)
        if "growing" in state:
            target = ops.concatenate([state["growing"], ids], axis=1)
            return self.full_pass(source, target)[:, -1], {"growing": target}

        position = ops.broadcast_to(position, (rows,))
        target = whole = _written(state["fixed"], ids, position)
        last = ops.maximum(position + count - 1, 0)
        # JAX compiles for one shape, so there the padding that follows is read too.
        target = target[:, : self.max_positions if _FIXED_SHAPES else ops.max(last) + 1]
        logits = self.full_pass(source, target)
        _, length, size = ops.shape(logits)
        places = ops.arange(rows, dtype="int32") * length + last
        return ops.take(ops.reshape(logits, (-1, size)), places, axis=0), {"fixed": whole}


_FIXED_SHAPES = keras.backend.backend() == "jax"


def as_logits(probabilities: Tensor) -> Tensor:
    return ops.log(ops.maximum(ops.cast(probabilities, "float32"), 1e-37))


def for_each_row(x: Tensor, live: Live | None) -> Tensor:
    """From a row for each sentence to one for each of its hypotheses."""
    return x if live is None else ops.take(x, live.beams // ops.shape(live.rows)[1], axis=0)


def _written(target: Tensor, ids: Tensor, position: Tensor) -> Tensor:
    """`target` `(B, L)`, with each row of `ids` `(B, T)` put in from its `position` on."""
    rows, count = ops.shape(ids)
    column = ops.arange(ops.shape(target)[1], dtype="int32") - position[:, None]
    places = ops.arange(rows, dtype="int32")[:, None] * count + ops.clip(column, 0, count - 1)
    new = ops.take(ops.reshape(ids, (-1,)), places, axis=0)
    return ops.where((column >= 0) & (column < count), new, target)
