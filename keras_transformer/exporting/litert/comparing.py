"""Running a LiteRT file beside the model that it was made of."""

from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_transformer.errors import InputError
from keras_transformer.exporting.contents import first_line
from keras_transformer.exporting.litert import graphs
from keras_transformer.generation.options import SearchOptions
from keras_transformer.generation.search import length_penalty

_STEPS = 4
_TOLERANCES = {True: 1e-3, False: 0.25}  # of the outputs' range: in float32, and in int8


def compare(graph: graphs.Graph, content: bytes, is_exact: bool) -> None:
    """Refuse a file whose outputs are not the model's."""
    try:
        file = Interpreter(model_content=content)
        pairs = list(_trials(graph, file.get_signature_runner))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The converted model does not run: {first_line(error)}") from error
    for name, found, expected, scale in pairs:
        gap = np.abs(found - np.asarray(expected)).max() / scale
        if not gap <= _TOLERANCES[is_exact]:
            advice = "" if is_exact else " Export it without `quantization`."
            raise InputError(
                f"The LiteRT file's `{name}` is off by {gap:.1%} of the model's range.{advice}"
            )


def _trials(graph: Any, signature: Any) -> Any:
    """The name of an output, its value in the file and in the model, and its usual range."""
    tokenizer = graph.tokenizer
    ids = np.array([tokenizer.encode("A man is in the house.")[-graph.cap :]], "int32")
    if isinstance(graph, graphs.Continuing):
        ids = np.array([[*tokenizer.prompt_ids, *ids[0, :3]][: graph.cap]], "int32")
    answer = signature("serving_default")(**{graph.input_name: ids})
    if isinstance(graph, graphs.Encoding):
        for name, expected in graph.named(graph.task.outputs(tf.constant(ids)), ids).items():
            yield name, answer[name], expected, np.abs(expected).max() or 1
        return

    model = graph.model
    written = answer["target_ids" if model.has_source else "new_ids"][0]
    before = [model.start_id] if model.has_source else list(ids[0])
    target = tf.constant([[*before, *written[:-1]]], tf.int32)
    logits = model((tf.constant(ids), target) if model.has_source else target)
    expected = tf.nn.log_softmax(tf.cast(logits[0, len(before) - 1 :], tf.float32)).numpy()
    floor = np.percentile(expected, 5)  # ids that a bias rules out are far below the rest
    chosen = expected[np.arange(len(written)), written]
    if model.has_source:
        score = chosen.sum() / length_penalty(len(written), SearchOptions.length_penalty)
        yield "score", answer["score"], score, -floor * len(written)
    else:
        yield "new_ids", chosen, expected[:, : tokenizer.vocabulary_size].max(axis=1), -floor

    state, step = signature("prefill")(**{graph.input_name: ids}), signature("step")
    for id_, own in zip(written[:_STEPS], expected, strict=False):
        state = step(**state) | {"id": np.array([[id_]], "int32")}
        found = tf.nn.log_softmax(state.pop("logits")[0])
        yield "logits", np.maximum(found, floor), np.maximum(own, floor), -floor
