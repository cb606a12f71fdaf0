"""Refusing bad input inside the graph, so that the limits hold under any server."""

import dataclasses
from typing import Any

import tensorflow as tf


def checked(value: tf.Tensor, condition: tf.Tensor | bool, message: str) -> tf.Tensor:
    """`value`, which nothing can use before `condition` is known to hold throughout."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])
    with tf.control_dependencies([check]):
        return tf.identity(value)


def within(name: str, values: tf.Tensor, low: float, high: float) -> tf.Tensor:
    message = f"`{name}` must be from {low} to {high}."
    return checked(values, (values >= low) & (values <= high), message)


def one_each(name: str, values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    fits = (tf.size(values) == 1) | (tf.size(values) == count)
    message = f"`{name}` must hold one value, or one for each text."
    return tf.broadcast_to(checked(values, fits, message), [count])


def valid_options(options: Any, count: tf.Tensor) -> Any:
    """A dataclass of options as tensors, with a value in range for each of `count` texts."""
    columns = {}
    for field in dataclasses.fields(options):
        values = one_each(field.name, vars(options)[field.name], count)
        limits = field.metadata["range"]
        columns[field.name] = within(field.name, values, *limits) if limits else values
    return type(options)(**columns)


def no_longer(name: str, texts: tf.Tensor, limit: int, advice: str = "Split it up.") -> tf.Tensor:
    message = f"A `{name}` is over the limit of {limit:,} bytes. {advice}"
    return checked(texts, tf.strings.length(texts) <= limit, message)


def never_empty(values: tf.Tensor, filler: Any) -> tf.Tensor:
    """A model cannot run on no rows, so an empty request gets one, whose answer is dropped."""
    return tf.concat([values, tf.fill([tf.maximum(1 - tf.size(values), 0)], filler)], axis=0)


def finite(outputs: tf.Tensor) -> tf.Tensor:
    message = "The model gave NaN or infinity. Check its weights."
    return checked(outputs, tf.math.is_finite(outputs), message)
