"""Counting the pieces that a model's `score` adds up."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_transformer.errors import InputError
from keras_transformer.exporting import contents
from keras_transformer.prose.pairs import sentence_pairs, whole_pairs
from keras_transformer.tokenizers.metadata import treatment
from keras_transformer.tokenizers.tokenizer import Tokenizer
from keras_transformer.translation import loading


class PieceCounter:
    """For the model that `Translator.load(path)` opens. Each sentence has an end piece."""

    def __init__(self, path: Path) -> None:
        saved, vocabulary = loading.find(path), loading.load_vocabulary(path)
        self._tokenizer = vocabulary.tokenizers[1] if vocabulary else _only_tokenizer(path)
        if saved is None and vocabulary:
            self._prose = treatment(vocabulary.tokenizer) == "prose"
        else:
            self._prose = contents.read_description(loading.require(path)).prose is not False

    def __call__(self, sources: Sequence[str], targets: Sequence[str]) -> list[int]:
        split = sentence_pairs if self._prose else whole_pairs
        pairs = split(tf.constant(sources), tf.constant(targets))
        lengths = self._tokenizer.tokenize(pairs.target).row_lengths() + 1
        return list(map(int, np.bincount(pairs.row, lengths)))


def _only_tokenizer(path: Path) -> Tokenizer:
    """An export that does not carry its tokenizers still has them in its graph, but unnamed."""
    stored = (loading.require(path) / "saved_model.pb").read_bytes()
    functions = SavedModel.FromString(stored).meta_graphs[0].graph_def.library.function
    nodes = (node for function in functions for node in function.node_def)
    models = {node.attr["model"].s for node in nodes if node.op == "SentencepieceOp"}
    if len(models) != 1:
        raise InputError(
            f"{path} does not say which tokenizer its targets have, so their pieces cannot be "
            "counted. Name its run folder, or export that again."
        )
    return Tokenizer(models.pop())
