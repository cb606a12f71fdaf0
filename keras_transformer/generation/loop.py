"""The sampling loop, in `keras.ops`. `generate`, `stream` and every export draw through it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from keras_transformer.generation.controls import OwnProcessor
from keras_transformer.generation.processors import Hypotheses, LogitsProcessor
from keras_transformer.generation.sampling import Sampling, draw
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.protocol import Nest, OutputWeights
from keras_transformer.support.common import Tensor


class Written(NamedTuple):
    ids: Tensor  # (B, N); a row's new ids, then padding
    lengths: Tensor  # (B,) its new ids, the end id included
    ended: Tensor  # (B,) False where the cap came first
    finite: Tensor  # (B,) False where the model gave NaN


class Stops(NamedTuple):
    """When each row stops."""

    caps: Tensor  # (B,) the most ids to write, at least 1
    end_ids: Tensor  # (E,); -1 for none
    size: Tensor  # `N`, no less than any cap; a number where shapes must be known


class Prefilled(NamedTuple):
    """What stays the same from step to step."""

    memory: Nest
    weights: OutputWeights
    lengths: Tensor  # (B,) of the prompts
    caps: Tensor  # (B,) within the model's positions


class State(NamedTuple):
    steps: Tensor  # so far
    ids: Tensor  # (B, P + N): -1s, and then the prompt and the new ids
    written: Written
    cache: Nest
    processors: Nest


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws what follows each prompt, a token at a time.

    Attributes:
        controls, own, processors: They change the logits, in this order. Each of the last sees one
            hypothesis for each row, and every id.
        until: From what has been written, whether each row is to end there.
    """

    model: Decodable
    stops: Stops
    sampling: Sampling
    controls: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None = None  # as `Controls`
    own: Sequence[OwnProcessor] = ()
    processors: Sequence[LogitsProcessor] = ()
    until: Callable[[Written], Tensor] | None = None

    def run(self, *inputs: Any) -> Written:
        """All the steps, in one loop. It takes the arguments of `prefill`."""
        fixed, start = self.prefill(*inputs)

        def going(*state: Any) -> Tensor:
            return ops.any(is_going(fixed, State(*state).written))

        def step(*state: Any) -> tuple[Any, ...]:
            return tuple(self.step(fixed, State(*state)))

        return State(*ops.while_loop(going, step, tuple(start))).written

    def prefill(
        self,
        source: Tensor | None,
        prompts: Tensor,
        lengths: Tensor,
        weights: OutputWeights | None = None,
    ) -> tuple[Prefilled, State]:
        """Read the sources, or the prompts up to their last ids.

        Args:
            source: A translator's, whose prompts are its start id alone.
            prompts: `(B, P)`, padded at the end.
            lengths: `(B,)`, each at least 1, and within the model's positions.
            weights: `model.output_weights()`, where they are already at hand.
        """
        model, (caps, end_ids, size) = self.model, self.stops
        if limit := model.max_positions:
            caps = ops.minimum(caps, limit + 1 - lengths)
        weights = model.output_weights() if weights is None else weights
        ids, positions = _aligned_at_their_ends(prompts, lengths)
        if source is None:
            room = ops.shape(prompts)[1] + size
            memory, cache = model.prefill(ids[:, :-1], room, positions[:, 0], weights)
        else:
            memory, cache = model.prefill(source, size)

        zeros = ops.zeros_like(lengths)
        nothing = zeros[:, None] * ops.arange(size, dtype="int32")
        filler = ops.maximum(end_ids[0], 0) if model.pad_id is None else model.pad_id
        ids = ops.concatenate([nothing - 1, ops.where(positions >= 0, ids, -1)], axis=1)
        written = Written(nothing + filler, zeros, zeros > 0, zeros == 0)
        states = [processor.initial_state(_each_row(lengths)) for processor in self.processors]
        start = State(ops.convert_to_tensor(0, "int32"), ids, written, cache, states)
        return Prefilled(memory, weights, lengths, caps), start

    def step(self, fixed: Prefilled, state: State) -> State:
        """A row that has stopped stays within its cap, and what it draws is dropped."""
        count, ids, written, cache, states = state
        position = fixed.lengths - 1 + ops.minimum(count, fixed.caps - 1)
        last = ops.reshape(ids[:, -1], (-1, 1))  # so that a graph of any width knows it is one id
        logits, cache = self.model.step(last, position, fixed.memory, cache, fixed.weights)
        logits, active = ops.cast(logits, "float32"), is_going(fixed, written)
        finite = written.finite & ~(active & ops.isnan(logits[:, 0]))
        drawn = draw(self._processed(logits, fixed, state), self.sampling, count)
        drawn = ops.reshape(drawn, (ops.shape(ids)[0], 1))

        is_new = active[:, None] & (ops.arange(self.stops.size, dtype="int32") == count)
        written = Written(
            ids=ops.where(is_new, drawn, written.ids),
            lengths=written.lengths + ops.cast(active, "int32"),
            ended=written.ended | (active & ops.any(drawn == self.stops.end_ids, axis=1)),
            finite=finite,
        )
        if self.until is not None:
            written = written._replace(ended=written.ended | self.until(written))
        states = [
            x.advance(own, drawn[:, 0]) for x, own in zip(self.processors, states, strict=True)
        ]
        ids = ops.concatenate([ids[:, 1:], drawn], axis=1)
        return State(count + 1, ids, written, cache, states)

    def _processed(self, logits: Tensor, fixed: Prefilled, state: State) -> Tensor:
        if self.controls is not None:
            logits = self.controls(state.ids, logits, state.steps, self.stops.end_ids)
        for process in self.own:
            if (processed := process(state.ids, logits)) is None:
                raise ValueError("A `logits_processor` must return the new logits, not None.")
            logits = ops.reshape(processed, ops.shape(logits))
        for processor, own in zip(self.processors, state.processors, strict=True):
            seen = Hypotheses(
                _each_row(logits),
                state.ids[:, None, -1 - state.steps :],
                ops.zeros_like(logits[:, :1]),
                ops.maximum(fixed.caps - state.steps, 1)[:, None],
                ops.arange(ops.shape(logits)[1], dtype="int32"),
            )
            logits = logits + processor.rule_out(seen, own)[:, 0]
        return logits


def is_going(fixed: Prefilled, written: Written) -> Tensor:
    return ~written.ended & (written.lengths < fixed.caps)


def _each_row(x: Tensor) -> Tensor:
    return ops.arange(ops.shape(x)[0], dtype="int32")


def _aligned_at_their_ends(prompts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """With the padding in front, one pass reads them all. Gives `(B, P + 1)` ids and positions."""
    width = ops.shape(prompts)[1]
    positions = ops.arange(-width - 1, 0, dtype="int32") + lengths[:, None]
    places = _each_row(prompts)[:, None] * width + ops.maximum(positions, 0)
    return ops.take(ops.reshape(prompts, (-1,)), places, axis=0), positions
