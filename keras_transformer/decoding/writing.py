"""The loop that writes a token at a time, in `keras.ops`. It compiles whole on every backend."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_transformer._common import Tensor
from keras_transformer.decoding.constraint import Constraint, Step
from keras_transformer.decoding.sampling import Sampling, draw
from keras_transformer.models.protocol import (
    Continuable,
    HasFixedState,
    Nest,
    OutputWeights,
    Searchable,
    max_positions,
    output_weights,
)

# From the last ids (B,), their places in the output (B,) and a state, to logits and the next state.
Advance = Callable[[Tensor, Tensor, Nest], tuple[Tensor, Nest]]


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


def continue_prompts(
    model: Continuable,
    prompts: Tensor,
    lengths: Tensor,
    caps: Tensor,
    sampling: Sampling,
    *,
    constraint: Constraint | None = None,
    weights: OutputWeights | None = None,
    end_id: Tensor | None = None,
    size: int | None = None,
) -> Written:
    """Draw what follows each prompt.

    Args:
        prompts: `(B, P)`, padded at the end.
        lengths: `(B,)`, each at least 1, and within the model's positions.
        caps: `(B,)`, the most ids to write. The model's positions may allow fewer.
        constraint: It sees one hypothesis for each row, and every id.
        weights: `model.output_weights()`, where they are already at hand.
        end_id: In place of the model's; -1 for none.
        size: The width of the result, where shapes must be known. By default the largest cap.
    """
    if limit := max_positions(model):
        caps = ops.minimum(caps, limit + 1 - lengths)
    if end_id is None:
        end_id = -1 if model.end_id is None else model.end_id
    stops = Stops(caps, end_id, size or ops.max(caps))
    given = _keyword(output_weights(model) if weights is None else weights)

    # With the padding moved to the front, one pass reads every prompt up to its last id.
    rows, width = ops.shape(prompts)
    positions = ops.arange(-width - 1, 0, dtype="int32") + lengths[:, None]  # (B, P + 1)
    places = ops.arange(rows, dtype="int32")[:, None] * width + ops.maximum(positions, 0)
    prompts = ops.take(ops.reshape(prompts, (-1,)), places, axis=0)
    cache = model.empty_cache(rows, width + stops.size)
    _, cache = model.next_logits(prompts[:, :-1], positions[:, 0], cache, **given)

    def advance(last: Tensor, written: Tensor, cache: Nest) -> tuple[Tensor, Nest]:
        return model.next_logits(last[:, None], lengths - 1 + written, cache, **given)

    return _write(advance, prompts[:, -1], cache, stops, sampling, model.pad_id, constraint)


def write_targets(
    model: Searchable,
    source: Tensor,
    start_id: Tensor,
    stops: Stops,
    sampling: Sampling,
    compiled: bool,
) -> Written:
    """Draw a target for each source. A state may grow only if the loop is not `compiled`."""
    memory, given = model.encode(source), _keyword(output_weights(model))
    if compiled and isinstance(model, HasFixedState):
        state = model.fixed_state(memory, stops.size)
    else:
        state = model.initial_state(memory, 1)

    def advance(last: Tensor, written: Tensor, state: Nest) -> tuple[Tensor, Nest]:
        logits, state = model.decode_step(last[:, None], ops.max(written), memory, state, **given)
        return logits[:, 0], state

    first = ops.zeros_like(stops.caps) + start_id
    return _write(advance, first, state, stops, sampling, model.pad_id, None)


def _write(
    advance: Advance,
    first: Tensor,
    state: Nest,
    stops: Stops,
    sampling: Sampling,
    pad_id: int | None,
    constraint: Constraint | None,
) -> Written:
    rows = ops.arange(ops.shape(first)[0], dtype="int32")
    columns = ops.arange(stops.size, dtype="int32")
    filler = ops.maximum(stops.end_id, 0) if pad_id is None else pad_id

    def going(written: Written) -> Tensor:
        return ~written.ended & (written.lengths < stops.caps)

    def step(count: Tensor, last: Tensor, written: Written, state: Nest, rules: Nest) -> Any:
        # A row that has stopped stays within its cap, and what it draws is dropped.
        logits, state = advance(last, ops.minimum(count, stops.caps - 1), state)
        logits, active = ops.cast(logits, "float32"), going(written)
        finite = written.finite & ~(active & ops.isnan(logits[:, 0]))
        if constraint is not None:
            so_far = ops.concatenate([first[:, None], written.ids[:, :count]], axis=1)[:, None]
            room = ops.maximum(stops.caps - count, 1)[:, None]
            vocabulary = ops.arange(ops.shape(logits)[1], dtype="int32")
            seen = Step(rows, so_far, ops.zeros_like(logits[:, :1]), room, vocabulary)
            logits = logits + constraint.rule_out(seen, rules)[:, 0]
        drawn = ops.reshape(draw(logits, sampling, count), ops.shape(last))
        if constraint is not None:
            rules = constraint.advance(rules, drawn)
        written = Written(
            ids=ops.where(active[:, None] & (columns == count), drawn[:, None], written.ids),
            lengths=written.lengths + ops.cast(active, "int32"),
            ended=written.ended | (active & (drawn == stops.end_id)),
            finite=finite,
        )
        return count + 1, drawn, written, state, rules

    zeros = ops.zeros_like(first)
    empty = Written(zeros[:, None] * columns + filler, zeros, zeros > 0, zeros == 0)
    rules = () if constraint is None else constraint.initial_state(rows)
    start = ops.convert_to_tensor(0, "int32"), first, empty, state, rules
    return ops.while_loop(lambda *loop: ops.any(going(loop[2])), step, start)[2]


def _keyword(weights: OutputWeights) -> dict[str, OutputWeights]:
    return {"output_weights": weights} if weights else {}
