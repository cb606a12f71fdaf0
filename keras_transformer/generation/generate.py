"""`generate` and `stream`: sampling from any model, on any backend."""

import inspect
import itertools
import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.generation import inputs as reading
from keras_transformer.generation.controls import Controls, OwnProcessor
from keras_transformer.generation.programs import Batch, Program, rounded_length
from keras_transformer.generation.sampling import Sampling
from keras_transformer.models.adapters import Adapter
from keras_transformer.models.adapters.special_ids import NO_ID
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.translation import TranslationModel
from keras_transformer.support.common import Tensor, each_id


def generate(
    model: Any,
    inputs: Any,
    *,
    max_length: int,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    start_id: int | reading.Auto = "auto",
    end_id: int | Sequence[int] | reading.Auto | None = "auto",
    pad_id: int | reading.Auto | None = "auto",
    min_length: int = 0,
    repetition_penalty: float = 1.0,
    no_repeat_ngram_size: int = 0,
    logits_processor: OwnProcessor | Sequence[OwnProcessor] | None = None,
) -> Tensor:
    """Draw what follows each prompt, or a target for each source. Each row draws by itself.

    Args:
        model: A language model or a translator: one of ours, any Keras model from ids or from
            `(source, target_ids)` to logits, or any object that follows `models.protocol`.
        inputs: Prompts or sources: padded ids, lists of ids, or a batch of features. A prompt is
            used as it is, so it begins with the start id, if any, and has no end id.
        max_length: The most ids to write.
        temperature: Divides the logits. 0 takes the likeliest id.
        top_k: Draw from the `top_k` likeliest ids only.
        top_p: Of those, draw from the fewest that hold this share (nucleus sampling).
        seed: Makes the draws repeatable.
        start_id: What a target begins with. By default the model's own, or else 2.
        end_id: What ends a row: an id, any of several, or None. By default the model's own, or else
            3; but a language model that does not pad with 0 has none unless it is given one.
        pad_id: For a model whose embeddings do not tell: what pads its inputs, or None.
        min_length: No end id is drawn before so many ids have been.
        repetition_penalty: Over 1, it makes the ids that a row has had less likely.
        no_repeat_ngram_size: No run of so many ids stands twice in a row, its prompt included.
        logits_processor: A function in `keras.ops`, or several, from `(ids, logits)` to new logits
            `(B, V)`. `ids` `(B, L)` ends in each row's ids so far, and has -1 before them.

    Returns:
        The new ids, `(B, at most max_length)`, padded after the end id. A model with no pad id
        repeats the end id.
    """
    call = _Call(**locals())
    results = [call.program.run(batch) for batch in call.batches]
    return call.joined([written.ids[:, : written.lengths.max()] for written in results])


def stream(model: Any, inputs: Any, **options: Any) -> Iterator[Tensor]:
    """`generate`, a step at a time: it takes the same arguments, and yields each column, `(B,)`."""
    arguments = inspect.signature(generate).bind(model, inputs, **options)
    arguments.apply_defaults()
    call = _Call(**arguments.arguments)  # now, so that a mistake is refused at once

    def columns() -> Iterator[Tensor]:
        groups = [call.program.steps(batch) for batch in call.batches]
        for step, found in enumerate(itertools.zip_longest(*groups)):
            new = [
                np.zeros((len(batch.caps), 0), "int32") if x is None else x.ids[:, step : step + 1]
                for batch, x in zip(call.batches, found, strict=True)
            ]
            yield call.joined(new)[:, 0]

    return columns()


class _Call:
    """The arguments, checked, as batches for a program."""

    def __init__(self, model: Any, inputs: Any, max_length: int, **options: Any) -> None:
        max_length = reading.whole_number("max_length", max_length, 1)
        rows = reading.read_rows("inputs", inputs)
        count, (pad_id, start_id, end_id) = (
            len(rows),
            (options[f"{x}_id"] for x in ("pad", "start", "end")),
        )
        sampling = _sampling(
            count, *(options[x] for x in ("temperature", "top_k", "top_p", "seed"))
        )
        controls = _controls(count, *(options[name] for name in Controls._fields))
        is_auto = isinstance(end_id, str) and end_id == "auto"
        ends = (
            () if is_auto else tuple(reading.whole_number("end_id", x, 0) for x in each_id(end_id))
        )
        first_end = end_id if is_auto else next(iter(ends), None)
        decoded = reading.adapted(model, rows, pad_id=pad_id, start_id=start_id, end_id=first_end)
        reading.require_own_ids(decoded, pad_id=pad_id)
        if decoded.output_size and max(ends, default=0) >= decoded.output_size:
            raise ValueError(f"`end_id` is {end_id}, but the model has {decoded.output_size} ids.")
        ends = each_id(decoded.end_id) if is_auto else ends
        self.program = Program(decoded, ends, _processors(options["logits_processor"]))
        has_pad = decoded.pad_id is not None and not (
            isinstance(decoded, Adapter) and decoded.pad_id == NO_ID
        )
        self._filler = decoded.pad_id if has_pad else next(iter(ends), 0)

        self._places, self.batches = reading.batches(rows, decoded), []
        for places in self._places:
            own = _inputs([rows[place] for place in places], decoded, max_length, start_id)
            caps = np.full(
                len(places), min(max_length, decoded.max_positions or max_length), "int32"
            )
            chosen = keras.tree.map_structure(lambda x, at=places: x[at], (sampling, controls))
            self.batches.append(Batch(own, caps, *chosen))

    def joined(self, results: list[np.ndarray]) -> Tensor:
        """Each batch's ids, as one tensor in the order of the inputs."""
        ids = reading.in_order(results, self._places, NO_ID)
        return ops.convert_to_tensor(np.where(ids == NO_ID, self._filler, ids).astype("int32"))


def _inputs(
    rows: reading.Rows, model: Decodable, max_length: int, start_id: Any
) -> tuple[Any, ...]:
    """The sources, the prompts and their lengths."""
    if not model.has_source:
        return None, *_prompts(rows, model, max_length)
    ones = np.ones(len(rows), "int32")
    first = model.start_id if start_id == "auto" else start_id
    return _sources(rows, model), np.full((len(rows), 1), first, "int32"), ones


def _processors(given: Any) -> tuple[OwnProcessor, ...]:
    own = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(callable, own)):
        raise ValueError(f"`logits_processor` must be a function of ids and logits, not {given!r}.")
    return own


def _controls(count: int, penalty: Any, ngram_size: Any, min_length: Any) -> Controls:
    if not (isinstance(penalty, numbers.Real) and 0 < float(penalty) < math.inf):
        raise ValueError(f"`repetition_penalty` must be a positive number, but is {penalty!r}.")
    return Controls(
        np.full(count, penalty, "float32"),
        np.full(count, reading.whole_number("no_repeat_ngram_size", ngram_size, 0), "int32"),
        np.full(count, reading.whole_number("min_length", min_length, 0), "int32"),
    )


def _sampling(count: int, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Sampling:
    if not (isinstance(temperature, numbers.Real) and 0 <= float(temperature) < math.inf):
        raise ValueError(f"`temperature` must be a number of at least 0, but is {temperature!r}.")
    if top_p is not None and not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
        raise ValueError(f"`top_p` must be greater than 0 and at most 1, but is {top_p!r}.")
    if seed is None:  # `keras.utils.set_random_seed` seeds this generator
        seed = np.random.randint(2**31 - 1)
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"`seed` must be a whole number or None, but is {seed!r}.")
    return Sampling(
        temperature=np.full(count, temperature, "float32"),
        top_k=np.full(count, reading.whole_number("top_k", top_k or 0, 0), "int32"),
        top_p=np.full(count, top_p or 1, "float32"),
        seeds=np.random.default_rng(int(seed) % 2**64).integers(2**31, size=count, dtype="int32"),
    )


def _prompts(rows: reading.Rows, model: Any, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """The prompts, padded at the end, and their lengths."""
    reading.check_ids("inputs", rows, model)
    prompts = [_without_padding(row, model) for row in rows]
    lengths = np.array([len(prompt) for prompt in prompts], "int32")
    if not lengths.all():
        raise ValueError(f"Prompt {lengths.argmin()} is empty. Give it at least the start id.")
    if (limit := model.max_positions) and lengths.max() + max_length - 1 > limit:
        raise ValueError(
            f"Prompt {lengths.argmax()} has {lengths.max()} ids, and the model has {limit} "
            f"positions, so `max_length` can be at most {max(limit + 1 - lengths.max(), 0)}, not "
            f"{max_length}. Shorten one or the other."
        )
    return reading.padded(prompts, 0, rounded_length(lengths.max())).astype("int32"), lengths


def _without_padding(prompt: np.ndarray, model: Any) -> np.ndarray:
    if model.pad_id is None:
        return prompt
    is_assumed = isinstance(model, Adapter) and "pad" in model.ids.assumed
    if is_assumed and model.pad_id in (*prompt[:1], *prompt[-1:]):
        raise ValueError(
            "A prompt begins or ends with id 0, and the model does not tell whether that is "
            "padding. Pass `pad_id=0` if it is, and `pad_id=None` if it is a token."
        )
    real = np.flatnonzero(prompt != model.pad_id)
    if model.start_id == model.pad_id:  # then the last leading pad is the start
        return prompt[max(real[0] - 1, 0) : real[-1] + 1] if real.size else prompt[:1]
    return prompt[real[0] : real[-1] + 1] if real.size else prompt[:0]


def _sources(rows: reading.Rows, model: Decodable) -> np.ndarray:
    source, are_ids = reading.read_source("inputs", rows, model)
    is_known = isinstance(model, Adapter) or isinstance(model.model, TranslationModel)
    if not (are_ids and is_known and model.may_be_padded):
        return source
    length = min(rounded_length(source.shape[1]), model.max_source_length or 2**31)
    return reading.padded(list(source), model.pad_id, length)
