"""Drawing the next id: temperature, top-k and top-p, with noise from a row's seed alone."""

import math
from typing import NamedTuple

from keras import ops

from keras_transformer.support import backends
from keras_transformer.support.common import Tensor
from keras_transformer.support.hashing import mix

_NEGLIGIBLE = -64.0  # an id whose score lies this far below the best is never drawn
_HALVINGS = 32  # these narrow that range to less than float32 can tell apart


class Sampling(NamedTuple):
    """How each row draws. Every field is `(B,)`."""

    temperature: Tensor  # 0 takes the likeliest id
    top_k: Tensor  # 0 keeps every id
    top_p: Tensor  # 1 keeps every id
    seeds: Tensor  # int32


def draw(logits: Tensor, sampling: Sampling, step: Tensor) -> Tensor:
    """An index `(B,)` for each row of `logits` `(B, V)`. Each `step` has noise of its own.

    The logits are divided by the temperature. Of those, the `top_k` largest are kept, and then the
    fewest that hold `top_p` of what probability remains. Ties are kept together.
    """
    logits = ops.cast(logits, "float32")
    hot = (sampling.temperature > 0)[:, None]

    def perturbed() -> Tensor:
        scores = logits - ops.max(logits, axis=1, keepdims=True)
        scores = _keep_likeliest(
            scores / ops.where(hot, sampling.temperature[:, None], 1), sampling
        )
        noise = _gumbel_noise(sampling.seeds, step, ops.shape(logits)[1])
        return ops.where(hot, scores + noise, logits)

    # With Gumbel noise added, the largest score is a draw from the softmax.
    return backends.argmax(ops.cond(ops.any(hot), perturbed, lambda: logits))


def _keep_likeliest(scores: Tensor, sampling: Sampling) -> Tensor:
    def top_k() -> Tensor:
        return _keep_enough(scores, 1.0, ops.cast(sampling.top_k, "float32"), sampling.top_k > 0)

    def top_p() -> Tensor:
        weights = ops.exp(kept)
        needed = sampling.top_p * ops.sum(weights, axis=1)
        return _keep_enough(kept, weights, needed, sampling.top_p < 1)

    kept = ops.cond(ops.any(sampling.top_k > 0), top_k, lambda: scores)
    return ops.cond(ops.any(sampling.top_p < 1), top_p, lambda: kept)


def _keep_enough(scores: Tensor, weights: Tensor, needed: Tensor, wanted: Tensor) -> Tensor:
    """In the `wanted` rows, keep the fewest best scores whose `weights` add up to `needed`.

    The threshold is found by bisection, which is several times faster than sorting.
    """

    def halve(_: Tensor, bounds: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        low, high = bounds
        middle = (low + high) / 2
        enough = ops.sum(ops.cast(scores >= middle[:, None], "float32") * weights, axis=1) >= needed
        return ops.where(enough, middle, low), ops.where(enough, high, middle)

    best = ops.zeros_like(needed)
    threshold, _ = ops.fori_loop(0, _HALVINGS, halve, (best + _NEGLIGIBLE, best))
    return ops.where(wanted[:, None] & (scores < threshold[:, None]), -math.inf, scores)


def _gumbel_noise(seeds: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """`(B, size)`, hashed from the seed, the step and the index: the same in any batch."""
    keys = mix(mix(seeds) + step)[:, None]
    bits = mix(ops.bitwise_xor(keys, mix(ops.arange(size, dtype="int32") + 1)))
    uniform = (ops.cast(ops.right_shift(bits, 9), "float32") + (2**22 + 0.5)) / 2**23  # in (0, 1)
    return -ops.log(-ops.log(uniform))
