"""A prompt and then single tokens, from either kind of cache, against the full pass."""

import itertools

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer.layers import Decoder, DecoderBlock
from tests.helpers import array, close, normal, scramble, tensor

X, MEMORY = normal(3, 6, 8), normal(3, 4, 12)
MEMORY_MASK = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [1, 1, 1, 1]], bool)
PADS = np.array([0, 2, 1], "int32")  # on the left of each row, so rows stand at different places
REAL = np.arange(6) >= PADS[:, None]
PROMPT = 3
OPTIONS = {
    "positions": [None, "sinusoidal", "learned", "rotary", "relative"],
    "normalization": ["layer", "rms", "group", "batch"],
    "activation": ["relu", "swiglu"],
    "normalize_first": [False, True],
    "sliding_window": [None, 2],
    "num_key_value_heads": [None, 1],
    "key_dim": [None, 6],
    "use_bias": [True, False],
    "rotary_base": [10_000, 50],
    "memory": [False, True],
}


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def covering_cases():
    """A few cases, among which any two values of any two options meet."""
    cases = [dict(zip(OPTIONS, x, strict=True)) for x in itertools.product(*OPTIONS.values())]
    cases = [(case, pairs_in(case)) for case in cases[::7]]
    left = set().union(*(pairs for _, pairs in cases))
    while left:
        case, pairs = max(cases, key=lambda item: len(item[1] & left))
        left -= pairs
        yield case


CASES = list(covering_cases())
every_pair = pytest.mark.parametrize("case", CASES, ids=lambda x: "-".join(map(str, x.values())))


def prepared(case):
    """A decoder, the last arguments of its `decode_step`, and its full pass."""
    options = {name: value for name, value in case.items() if name != "memory"}
    decoder, memory = Decoder(2, 6, 2, **options), MEMORY if case["memory"] else None
    decoder.build(X.shape, memory.shape if case["memory"] else None)
    scramble(decoder)
    if not case["memory"]:
        return decoder, (), array(decoder(X, mask=REAL))
    seen = decoder.cache_memory(tensor(memory)), tensor(MEMORY_MASK)
    return decoder, seen, array(decoder(X, memory, mask=REAL, memory_mask=MEMORY_MASK))


def test_the_cases_cover_every_pair_of_options():
    sizes = [len(values) for values in OPTIONS.values()]
    expected = sum(a * b for a, b in itertools.combinations(sizes, 2))
    assert len(set().union(*map(pairs_in, CASES))) == expected


@every_pair
def test_steps_equal_the_full_pass(case):
    decoder, seen, expected = prepared(case)
    for length in (None, 6):
        y, cache = decoder.decode_step(X[:, :PROMPT], -PADS, decoder.empty_cache(3, length), *seen)
        outputs = [y]
        for place in range(PROMPT, 6):
            y, cache = decoder.decode_step(X[:, place : place + 1], place - PADS, cache, *seen)
            outputs.append(y)
        close(array(ops.concatenate(outputs, 1))[REAL], expected[REAL])


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="PyTorch runs loops in Python")
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (i > 1)) for i, case in enumerate(CASES)]
)
@pytest.mark.thorough
def test_the_fixed_cache_compiles_as_a_loop(case):
    decoder, seen, expected = prepared(case)

    def run(x, pads):
        def step(place, y, cache):
            token = ops.take(x, place, axis=1)
            return place + 1, *decoder.decode_step(token, place - pads, cache, *seen)

        y, cache = decoder.decode_step(x[:, :PROMPT], -pads, decoder.empty_cache(3, 6), *seen)
        return ops.while_loop(lambda place, *_: place < 6, step, (PROMPT, y[:, -1], cache))[1]

    close(compiled(run)(tensor(X), tensor(PADS)), expected[:, -1])


def compiled(function):
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, jit_compile=True)


def test_a_step_keeps_the_shape_of_its_input():
    block = DecoderBlock(6, 2)
    expected = array(block(X[:, :1]))
    close(block.decode_step(X[:, :1], 0, block.empty_cache(3))[0], expected)
    close(block.decode_step(X[:, 0], 0, block.empty_cache(3))[0], expected[:, 0])


def test_overrunning_a_fixed_cache_is_an_error():
    block = DecoderBlock(6, 2)
    block.build(X.shape)
    _, cache = block.decode_step(X[:, :4], 0, block.empty_cache(3, 4))
    with pytest.raises(ValueError, match="room for 4 positions"):
        block.decode_step(X[:, 4], 4, cache)


def test_a_cache_needs_weights():
    with pytest.raises(ValueError, match="Call or build it before `empty_cache`"):
        DecoderBlock(6, 2).empty_cache(3)
