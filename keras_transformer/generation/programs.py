"""The sampling loop as a compiled program, which is kept for the calls that follow."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import keras
import numpy as np
from keras import ops

from keras_transformer.generation.compiling import compile_function, step_by_step
from keras_transformer.generation.controls import Controls, OwnProcessor
from keras_transformer.generation.loop import Sampler, Stops, Written, is_going
from keras_transformer.generation.memo import memoized
from keras_transformer.generation.sampling import Sampling
from keras_transformer.models.adapters import Adapter
from keras_transformer.models.decodable import Decodable
from keras_transformer.support.common import Tensor

_SHORTEST = 32  # lengths are rounded up to this, or to a power of two beyond it
_ROW_STEP = 64  # rows are rounded up to a power of two, or beyond this to its multiples


class Batch(NamedTuple):
    """Rows that can share a batch. Each array has a value for each."""

    inputs: tuple[Any, ...]  # the arguments of `Sampler.prefill`
    caps: np.ndarray
    sampling: Sampling
    controls: Controls


class Program:
    """Every option is a tensor and every size is rounded up, so few calls need a new program."""

    def __init__(
        self, model: Decodable, end_ids: tuple[int, ...], own: tuple[OwnProcessor, ...]
    ) -> None:
        self.model, self._own = model, own
        self._end_ids = ops.convert_to_tensor(end_ids or [-1], "int32")

    def run(self, batch: Batch) -> Written:
        """All the steps in one loop."""
        whole = self._compiled("run", lambda sampler, inputs: sampler.run(*inputs))
        size, options, inputs = self._arguments(batch)
        return _checked(whole(size, options, inputs), len(batch.caps))

    def steps(self, batch: Batch) -> Iterator[Written]:
        """What has been written, after each step."""
        prefill = self._compiled("prefill", lambda sampler, inputs: sampler.prefill(*inputs))
        step = self._compiled("step", lambda sampler, inputs: sampler.step(*inputs))
        size, options, inputs = self._arguments(batch)
        fixed, state = prefill(size, options, inputs)
        while ops.any(is_going(fixed, state.written)):
            state = step(size, options, (fixed, state))
            yield _checked(state.written, len(batch.caps))

    def _arguments(self, batch: Batch) -> tuple[int, Any, Any]:
        count = rows = len(batch.caps)
        # A user's processor may hold a value for each row.
        if _has_fixed_shapes(self.model) and keras.backend.backend() != "torch" and not self._own:
            rows = min(_power_of_two(count), math.ceil(count / _ROW_STEP) * _ROW_STEP)
        inputs, *options = keras.tree.map_structure(
            lambda x: x if x is None else ops.convert_to_tensor(x[np.arange(rows) % count]), batch
        )
        return rounded_length(batch.caps.max()), (self._end_ids, *options), inputs

    def _compiled(self, name: str, function: Callable[[Sampler, Any], Any]) -> Callable[..., Any]:
        model, own = self.model, self._own

        def with_sampler(size: int, options: tuple[Tensor, ...], inputs: Any) -> Any:
            end_ids, caps, sampling, controls = options
            return function(
                Sampler(model, Stops(caps, end_ids, size), sampling, controls, own), inputs
            )

        def make() -> Callable[..., Any]:
            if _has_fixed_shapes(model):
                return compile_function(with_sampler, model, xla=not isinstance(model, Adapter))
            return step_by_step(with_sampler)

        # Of the programs with a user's processors, only the last is kept: each lambda is a new one.
        kept: Any = memoized(model.model, (name, id(model), bool(own)), dict)
        if kept.get("own") != own:
            kept |= {"own": own, "program": make()}
        return cast(Callable[..., Any], kept["program"])


def rounded_length(length: int) -> int:
    return max(_SHORTEST, _power_of_two(length))


def _power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()


def _checked(written: Written, count: int) -> Written:
    written = Written(*(ops.convert_to_numpy(x)[:count] for x in written))
    if not written.finite.all():
        raise ValueError(
            f"The model gave NaN for row {written.finite.argmin()}. Check its weights."
        )
    return written


def _has_fixed_shapes(model: Decodable) -> bool:
    """Whether the loop can be compiled."""
    if keras.backend.backend() != "jax":
        return model.has_fixed_shapes
    if not model.has_cache:  # on JAX, repeated passes read the padding after the target
        return model.ignores_padding
    # JAX must be handed every weight, and only Keras knows which they are.
    return isinstance(model.model, keras.Layer) and model.has_fixed_shapes
