"""`generate`: sampling from any model, on any backend."""

import functools
import math
import numbers
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.generation import inputs as reading
from keras_transformer.generation.compiling import compile_function, step_by_step
from keras_transformer.generation.loop import Stops, Written, sample
from keras_transformer.generation.memo import memoized
from keras_transformer.generation.sampling import Sampling
from keras_transformer.models.adapters import Adapter
from keras_transformer.models.adapters.special_ids import NO_ID
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.translation import TranslationModel
from keras_transformer.support.common import Tensor

_SHORTEST = 32  # lengths are rounded up to this, or to a power of two beyond it
_ROW_STEP = 64  # rows are rounded up to a power of two, or beyond this to its multiples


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
    end_id: int | reading.Auto | None = "auto",
    pad_id: int | reading.Auto | None = "auto",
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
        end_id: What ends a row, or None for nothing. By default the model's own, or else 3; but a
            language model that does not pad with 0 has no end id unless it is given one.
        pad_id: For a model whose embeddings do not tell: what pads its inputs, or None.

    Returns:
        The new ids, `(B, at most max_length)`, padded after the end id. A model with no pad id
        repeats the end id.
    """
    max_length = reading.whole_number("max_length", max_length, 1)
    rows = reading.read_rows("inputs", inputs)
    sampling = _sampling(len(rows), temperature, top_k, top_p, seed)
    decoded = reading.adapted(model, rows, pad_id=pad_id, start_id=start_id, end_id=end_id)
    reading.require_own_ids(decoded, pad_id=pad_id)
    end = decoded.end_id if end_id == "auto" else end_id
    places, results = reading.batches(rows, decoded), []
    for batch in places:
        own = [rows[place] for place in batch], Sampling(*(x[batch] for x in sampling))
        results.append(_generate(model, decoded, *own, max_length, start_id, end))
    if decoded.pad_id not in (None, NO_ID):
        return ops.convert_to_tensor(reading.in_order(results, places, decoded.pad_id))
    ids = reading.in_order(results, places, NO_ID)
    return ops.convert_to_tensor(np.where(ids == NO_ID, end or 0, ids).astype("int32"))


def _generate(
    model: Any,
    decoded: Decodable,
    rows: reading.Rows,
    sampling: Sampling,
    max_length: int,
    start_id: int | reading.Auto,
    end: int | None,
) -> np.ndarray:
    """The new ids of rows that can share a batch."""
    compiled = _has_fixed_shapes(decoded)
    inputs: Any
    if decoded.has_source:
        first = decoded.start_id if start_id == "auto" else start_id
        inputs = (
            _sources(rows, decoded),
            np.full((len(rows), 1), first, "int32"),
            np.ones(len(rows), "int32"),
        )
        max_length = min(max_length, decoded.max_positions or max_length)
    else:
        inputs = None, *_prompts(rows, decoded, max_length)

    def make() -> Any:
        bound = functools.partial(_sample, decoded)
        return (
            compile_function(bound, decoded, _suits_xla(decoded))
            if compiled
            else step_by_step(bound)
        )

    # Every option is a tensor and every size is rounded up, so few calls need a new program.
    count = len(rows)
    rounded = min(_power_of_two(count), math.ceil(count / _ROW_STEP) * _ROW_STEP)
    caps, ends = np.full(count, max_length, "int32"), np.int32(NO_ID if end is None else end)
    repeated = np.arange(rounded if _compiles(compiled) else count) % count
    arguments = keras.tree.map_structure(
        lambda x: x if x is None else ops.convert_to_tensor(x[repeated]), (inputs, caps, sampling)
    )
    program = memoized(model, ("generate", id(decoded)), make)
    written = program(_rounded_length(max_length), ops.convert_to_tensor(ends), *arguments)
    ids, lengths, _, finite = (ops.convert_to_numpy(x)[:count] for x in written)
    if not finite.all():
        raise ValueError(f"The model gave NaN for row {finite.argmin()}. Check its weights.")
    return ids[:, : lengths.max()]


def _sample(
    model: Decodable, size: int, end_id: Tensor, inputs: Any, caps: Tensor, sampling: Sampling
) -> Written:
    source, prompts, lengths = inputs
    return sample(model, source, prompts, lengths, Stops(caps, end_id, size), sampling)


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
    return reading.padded(prompts, 0, _rounded_length(lengths.max())).astype("int32"), lengths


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
    length = min(_rounded_length(source.shape[1]), model.max_source_length or 2**31)
    return reading.padded(list(source), model.pad_id, length)


def _has_fixed_shapes(model: Decodable) -> bool:
    """Whether the loop can be compiled."""
    if keras.backend.backend() != "jax":
        return model.has_fixed_shapes
    if not model.has_cache:  # on JAX, repeated passes read the padding after the target
        return model.ignores_padding
    # JAX must be handed every weight, and only Keras knows which they are.
    return isinstance(model.model, keras.Layer) and model.has_fixed_shapes


def _suits_xla(model: Any) -> bool:
    return not isinstance(model, Adapter)


def _compiles(compiled: bool) -> bool:
    return compiled and keras.backend.backend() != "torch"


def _rounded_length(length: int) -> int:
    return max(_SHORTEST, _power_of_two(length))


def _power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()
