"""Compiling a function of a model on whichever backend Keras runs."""

from collections.abc import Callable
from typing import Any

import keras

from keras_transformer.models.protocol import Nest

Function = Callable[..., Nest]  # of a number that fixes shapes, then of tensors


def compile_function(function: Function, model: Any, xla: bool) -> Function:
    """One program for each number and shapes, which reads `model`'s weights as they then are.

    PyTorch runs it uncompiled. TensorFlow compiles it with XLA if `xla`, and else runs its graph.
    """
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        return tf.function(function, jit_compile=xla, autograph=False)
    if backend == "jax":
        import jax

        def stateless(size: int, values: list[Any], *arguments: Nest) -> Nest:
            with keras.StatelessScope(list(zip(model.weights, values, strict=True))):
                return function(size, *arguments)

        program = jax.jit(stateless, static_argnums=0)
        return lambda size, *rest: program(size, [w.value for w in model.weights], *rest)
    return step_by_step(function)


def step_by_step(function: Function) -> Function:
    """The function with its loops run by Python, so that shapes may change from step to step."""
    backend = keras.backend.backend()
    if backend == "jax":
        import jax

        return jax.disable_jit()(function)
    if backend == "torch":
        import torch

        return torch.no_grad()(function)
    return function
