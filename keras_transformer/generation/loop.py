"""The sampling loop, in `keras.ops`. `generate` and every export draw through it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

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
    end_id: Tensor  # -1 for none
    size: Tensor  # `N`, no less than any cap; a number where shapes must be known


def sample(
    model: Decodable,
    source: Tensor | None,
    prompts: Tensor,
    lengths: Tensor,
    stops: Stops,
    sampling: Sampling,
    processors: Sequence[LogitsProcessor] = (),
    weights: OutputWeights | None = None,
) -> Written:
    """Draw what follows each prompt, a token at a time.

    Args:
        source: A translator's, whose prompts are its start id alone.
        prompts: `(B, P)`, padded at the end.
        lengths: `(B,)`, each at least 1, and within the model's positions.
        stops: The model's positions may allow fewer ids than these.
        processors: Each sees one hypothesis for each row, and every id.
        weights: `model.output_weights()`, where they are already at hand.
    """
    if limit := model.max_positions:
        stops = stops._replace(caps=ops.minimum(stops.caps, limit + 1 - lengths))
    weights = model.output_weights() if weights is None else weights
    if source is None:
        earlier, position, first = _aligned_at_their_ends(prompts, lengths)
        memory, cache = model.prefill(
            earlier, ops.shape(prompts)[1] + stops.size, position, weights
        )
    else:
        (memory, cache), first = model.prefill(source, stops.size), prompts[:, 0]

    rows = ops.arange(ops.shape(first)[0], dtype="int32")
    columns = ops.arange(stops.size, dtype="int32")

    def going(written: Written) -> Tensor:
        return ~written.ended & (written.lengths < stops.caps)

    def step(count: Tensor, last: Tensor, written: Written, cache: Nest, states: Nest) -> Any:
        # A row that has stopped stays within its cap, and what it draws is dropped.
        position = lengths - 1 + ops.minimum(count, stops.caps - 1)
        logits, cache = model.step(last[:, None], position, memory, cache, weights)
        logits, active = ops.cast(logits, "float32"), going(written)
        finite = written.finite & ~(active & ops.isnan(logits[:, 0]))
        for processor, state in zip(processors, states, strict=True):
            so_far = ops.concatenate([first[:, None], written.ids[:, :count]], axis=1)[:, None]
            room = ops.maximum(stops.caps - count, 1)[:, None]
            vocabulary = ops.arange(ops.shape(logits)[1], dtype="int32")
            seen = Hypotheses(rows, so_far, ops.zeros_like(logits[:, :1]), room, vocabulary)
            logits = logits + processor.rule_out(seen, state)[:, 0]
        drawn = ops.reshape(draw(logits, sampling, count), ops.shape(last))
        states = [x.advance(state, drawn) for x, state in zip(processors, states, strict=True)]
        written = Written(
            ids=ops.where(active[:, None] & (columns == count), drawn[:, None], written.ids),
            lengths=written.lengths + ops.cast(active, "int32"),
            ended=written.ended | (active & (drawn == stops.end_id)),
            finite=finite,
        )
        return count + 1, drawn, written, cache, states

    zeros = ops.zeros_like(first)
    filler = ops.maximum(stops.end_id, 0) if model.pad_id is None else model.pad_id
    empty = Written(zeros[:, None] * columns + filler, zeros, zeros > 0, zeros == 0)
    states = [processor.initial_state(rows) for processor in processors]
    start = ops.convert_to_tensor(0, "int32"), first, empty, cache, states
    return ops.while_loop(lambda *loop: ops.any(going(loop[2])), step, start)[2]


def _aligned_at_their_ends(prompts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """With the padding in front, one pass reads every prompt up to its last id.

    Gives those ids, the position of the first column, and the last ids.
    """
    rows, width = ops.shape(prompts)
    positions = ops.arange(-width - 1, 0, dtype="int32") + lengths[:, None]  # (B, P + 1)
    places = ops.arange(rows, dtype="int32")[:, None] * width + ops.maximum(positions, 0)
    ids = ops.take(ops.reshape(prompts, (-1,)), places, axis=0)
    return ids[:, :-1], positions[:, 0], ids[:, -1]
