"""The arrays to plot, taken from a run or a SavedModel."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks, saved_model
from keras_transformer.models.decodable import Decodable
from keras_transformer.plots.attention import AttentionMap
from keras_transformer.plots.examples import labelled
from keras_transformer.tokenizers.tokenizer import Tokenizer

MAX_PIECES = 128


def attention_maps(run: runs.Run, text: str) -> tuple[str, dict[str, AttentionMap]]:
    """The text's translation, and each kind of attention that the model used for it.

    The labels are the pieces that the model read and wrote. Each sentence is a block of its own.
    """
    task: Any = saved_model.task_of(saved_model.in_float32(run.model), *run.vocabulary)
    checks.require_translator(task.kind)
    if not text.strip():
        raise InputError("There is no text to plot.")
    model, tokenizers = task.sentences.model, run.vocabulary.tokenizers
    limit = min(MAX_PIECES, model.max_source_length or MAX_PIECES)
    if (size := len(tokenizers[0].encode(text))) > limit:
        raise InputError(f"The text has {size:,} pieces, but a plot holds {limit}.")
    found = tf.function(task.as_searched, autograph=False)(tf.constant([text]))
    (translation,), sources, targets = ([x.decode() for x in part.numpy()] for part in found)
    if not sources:
        raise InputError("The text has no words for the model to read, so it is copied as it is.")
    each = [_of_sentence(model, tokenizers, *pair) for pair in zip(sources, targets, strict=True)]
    if not each[0]:
        raise InputError("This model has no attention to plot.")
    return translation, {kind: _in_blocks([maps[kind] for maps in each]) for kind in each[0]}


def _of_sentence(
    model: Decodable, tokenizers: tuple[Tokenizer, Tokenizer], sentence: str, answer: str
) -> dict[str, AttentionMap]:
    source_tokenizer, target_tokenizer = tokenizers
    source_ids = source_tokenizer.encode(sentence)
    source_ids += [source_tokenizer.pad_id] * ((source_tokenizer.row_length or 0) - len(source_ids))
    labels = [*target_tokenizer.tokenize([answer]).to_list()[0], model.end_id][
        : model.max_positions
    ]
    target_ids = [model.start_id, *labels[:-1]]
    _, weights = model(
        (np.array([source_ids]), np.array([target_ids])), return_attention_scores=True
    )

    source = source_tokenizer, source_ids
    read, written = (target_tokenizer, target_ids), (target_tokenizer, labels)
    sides = {"cross": (written, source), "encoder": (source, source), "decoder": (read, read)}
    return {
        kind: labelled(
            np.concatenate(weights[kind])[..., : len(rows[1]), : len(keys[1])], rows, keys
        )
        for kind, (rows, keys) in sides.items()
        if weights.get(kind)
    }


def _in_blocks(maps: list[AttentionMap]) -> AttentionMap:
    blocks = [np.asarray(one.weights) for one in maps]
    queries = [label for one in maps for label in one.queries]
    keys = [label for one in maps for label in one.keys]
    weights, row, column = np.zeros((*blocks[0].shape[:2], len(queries), len(keys))), 0, 0
    for block in blocks:
        height, width = block.shape[2:]
        weights[..., row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return AttentionMap(weights, queries, keys)


def positional_encoding(run: runs.Run) -> np.ndarray:
    layer = getattr(getattr(run.model, "encoder", None), "positions", None)
    if layer is None:
        raise InputError("This model adds no positional encoding to its embeddings.")
    length = min(100, run.model.max_positions or 100)
    return np.asarray(layer(np.zeros((1, length, run.model.hidden_dim), "float32"))[0])
