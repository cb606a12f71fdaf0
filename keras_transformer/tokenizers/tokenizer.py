"""Text to ids and back, with the same TensorFlow ops in training and in the exported graph."""

import base64
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_transformer.compat.configs import upgrade_metadata, upgrade_tokenizer
from keras_transformer.errors import InputError
from keras_transformer.support import internals
from keras_transformer.support.common import register
from keras_transformer.tokenizers import sentencepiece_model
from keras_transformer.tokenizers.inputs import each_text
from keras_transformer.tokenizers.metadata import Metadata, record_texts
from keras_transformer.tokenizers.vocabularies import KerasWords, Pieces, SentencePieces, normalize

__all__ = ["Tokenizer", "normalize"]


@register
class Tokenizer(keras.layers.Layer):
    """A vocabulary, and a Keras layer from strings `(B,)` to padded ids `(B, T)`.

    Make one with `train`, `load` or `from_keras`.

    Args:
        model: The bytes of a SentencePiece model that has pad and end ids.
        task_prefix: What is put before every source text, as T5 needs. By default, the stored one.
        metadata: What is known of the texts that it was trained on. By default, the stored ones.

    >>> tokenizer = Tokenizer.train(["a small corpus", "of two lines"], vocabulary_size=300)
    >>> tokenizer.decode(tokenizer.encode("two small 🐕"))
    'two small 🐕'
    >>> tokenizer.decode(tokenizer(["two", "small lines"]))
    ['two', 'small lines']
    """

    def __init__(
        self,
        model: bytes | Pieces,
        *,
        task_prefix: str | None = None,
        metadata: Metadata | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        pieces, stored_prefix, stored_metadata = _open(model)
        prefix = stored_prefix if task_prefix is None else task_prefix
        # A prefix ends with a space, or it would run into the first word.
        self.task_prefix = prefix if not prefix or prefix[-1].isspace() else prefix + " "
        self.pieces, self.metadata = pieces, metadata or stored_metadata
        self.vocabulary_size, self.row_length = pieces.size, pieces.row_length
        self.pad_id, self.unknown_id = pieces.pad_id, pieces.unknown_id
        # None only where `from_keras` was given no such word, which will do for sources.
        self.start_id: Any = pieces.start_id
        self.end_id: Any = pieces.end_id
        self.supports_jit, self.built = False, True

    @classmethod
    def train(cls, texts: Iterable[str], vocabulary_size: int = 8000) -> "Tokenizer":
        """Learn byte-pair pieces. A small corpus may give fewer than `vocabulary_size`.

        Line breaks, tabs and indents come back as typed if the texts hold them. Otherwise each
        run of them is read as one space.
        """
        texts = list(each_text(texts))
        return record_texts(texts, cls(sentencepiece_model.learn(texts, vocabulary_size)))

    @classmethod
    def from_keras(
        cls,
        text_vectorization: keras.layers.TextVectorization,
        start: str | None = None,
        end: str | None = None,
    ) -> Self:
        """Wrap an adapted `TextVectorization`.

        Args:
            start: The word of its vocabulary that every target starts with.
            end: The word that every target ends with. It is added to each text that is encoded,
                so leave both out for sources that were trained without them.
        """
        return cls(KerasWords(text_vectorization, start, end))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, task_prefix: str | None = None) -> Self:
        try:
            return cls(Path(path).read_bytes(), task_prefix=task_prefix)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a SentencePiece model that also holds the task prefix and the metadata."""
        notes = dataclasses.asdict(self.metadata) | {"task_prefix": self.task_prefix or None}
        known = {name: value for name, value in notes.items() if value is not None}
        Path(path).write_bytes(sentencepiece_model.with_notes(self.model, known))

    def replace(self, *, task_prefix: str | None = None, metadata: Metadata | None = None) -> Self:
        """The same vocabulary with another prefix, or other metadata."""
        prefix = self.task_prefix if task_prefix is None else task_prefix
        return type(self)(self.pieces, task_prefix=prefix, metadata=metadata or self.metadata)

    @property
    def is_from_keras(self) -> bool:
        return isinstance(self.pieces, KerasWords)

    @property
    def separates_words(self) -> bool:
        """Whether a word's first piece brings its space, so that one at a text's end has no id."""
        return not isinstance(self.pieces, KerasWords) or bool(self.pieces.separator)

    @property
    def layout(self) -> str:
        """The white space, other than spaces, that has ids of its own."""
        return self.pieces.layout if isinstance(self.pieces, SentencePieces) else ""

    @property
    def model(self) -> bytes:
        """The SentencePiece model alone, without the prefix and the metadata."""
        if not isinstance(self.pieces, SentencePieces):
            raise InputError(
                "This tokenizer wraps a TextVectorization, so it has no SentencePiece model. Save "
                "it as a layer of a Keras model, or save the TextVectorization."
            )
        return self.pieces.model

    # In Python.

    def encode(self, texts: Any) -> Any:
        """The ids of a text, ending with the end id; or a list of those for several texts.

        Inside a graph, this is the same as calling the layer.
        """
        if _is_symbolic(texts):
            return self(texts)
        if isinstance(texts, str | bytes) or (tf.is_tensor(texts) and texts.shape.rank == 0):
            return self.encode([texts])[0]
        return [ids.tolist() for ids in self.encode_lazily(texts, source=True)]

    def decode(self, ids: Any) -> Any:
        """The text of ids, up to the first end id; or a list of texts for a batch of ids."""
        if isinstance(ids, tf.RaggedTensor):
            ids = ids.to_tensor(-1)
        if tf.is_symbolic_tensor(ids):
            ids = tf.cast(ids, tf.int32)
            return self.detokenize(ids[None])[0] if ids.shape.rank == 1 else self.detokenize(ids)
        if keras.ops.is_tensor(ids):
            ids = keras.ops.convert_to_numpy(ids)
        if len(ids) == 0 or np.ndim(ids[0]) == 0:
            return self.decode([ids])[0]
        rows = tf.ragged.constant([list(map(int, row)) for row in ids], tf.int32, ragged_rank=1)
        return [text.decode() for text in self.detokenize(rows.to_tensor(-1)).numpy()]

    def encode_lazily(self, texts: Iterable[str], source: bool = False) -> Iterator[np.ndarray]:
        """Each text's ids with the end id, for a stream of any length."""
        remaining = each_text(texts)
        while chunk := list(itertools.islice(remaining, 5000)):
            ids = self.with_end(self.tokenize(tf.constant(chunk, tf.string), source))
            flat, splits = ids.flat_values.numpy(), ids.row_splits.numpy().tolist()
            yield from (flat[start:end] for start, end in itertools.pairwise(splits))

    def piece_bytes(self) -> list[bytes]:
        """What each id adds to a text. Special ids add nothing."""
        return self.pieces.spellings()

    def piece_names(self) -> list[str]:
        """Each id's piece, as the vocabulary lists it."""
        return self.pieces.names()

    # In a graph.

    def tokenize(self, texts: tf.Tensor, source: bool = False) -> tf.RaggedTensor:
        """Strings `(B,)` to ids `(B, None)`, without the end id. A source gets the task prefix."""
        if source and self.task_prefix:
            texts = self.task_prefix + texts
        return self.pieces.split(texts)

    def with_end(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        if self.end_id is None:
            return ids
        # A ragged `tf.concat` holds an assertion that makes TensorFlow's optimiser warn.
        splits = ids.row_splits + tf.range(ids.nrows() + 1)
        places = tf.range(ids.row_splits[-1]) + ids.value_rowids()
        ends = tf.fill(splits[-1:], tf.constant(self.end_id, ids.dtype))
        values = tf.tensor_scatter_nd_update(ends, places[:, None], ids.values)
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)

    def pad(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """`(B, T)`, where T is at least 1, and at least `row_length`."""
        ids = ids.to_tensor(self.pad_id)
        missing = tf.maximum((self.row_length or 1) - tf.shape(ids)[1], 0)
        return tf.pad(ids, [[0, 0], [0, missing]], constant_values=self.pad_id)

    def detokenize(self, ids: tf.Tensor) -> tf.Tensor:
        """Ids `(B, T)` to strings `(B,)`, up to the end id. Ids that have no piece are left out."""
        kept = (ids >= 0) & (ids < self.vocabulary_size)
        if self.end_id is not None:
            kept &= tf.cumsum(tf.cast(ids == self.end_id, tf.int32), axis=1) == 0
        lengths = tf.math.count_nonzero(kept, axis=1)
        rows = tf.RaggedTensor.from_row_lengths(
            tf.gather_nd(ids, tf.where(kept)), lengths, validate=False
        )
        return self.pieces.join(rows)

    # As a layer.

    def __call__(self, texts: Any, **kwargs: Any) -> Any:
        # Keras would make the strings a tensor of its backend, and only TensorFlow has those.
        if isinstance(texts, keras.KerasTensor):
            return super().__call__(texts, **kwargs)
        return self.call(texts)

    def call(self, texts: Any) -> tf.Tensor:
        if not tf.executing_eagerly() and (format := internals.converter()):
            raise InputError(
                f'A tokenizer has TensorFlow\'s string ops, which the format "{format}" lacks. '
                "Export a SavedModel, or a model from ids with `tokenizer.save` beside it."
            )
        if not tf.is_tensor(texts):
            texts = texts if isinstance(texts, str | bytes) else list(each_text(_column(texts)))
            texts = tf.constant(texts, tf.string)
        shape = self.compute_output_spec(texts).shape
        ids = self.pad(self.with_end(self.tokenize(tf.reshape(texts, [-1]), source=True)))
        ids = ids[:, : self.row_length]  # a TextVectorization's own `output_sequence_length`
        return tf.ensure_shape(ids[0] if len(shape) == 1 else ids, shape)

    def compute_output_spec(self, texts: Any) -> keras.KerasTensor:
        if texts.dtype not in ("string", tf.string) or tuple(texts.shape[1:]) not in ((), (1,)):
            raise InputError(
                f"A tokenizer takes one string for each row, but got {texts.dtype} of shape "
                f'{tuple(texts.shape)}. Use `keras.Input((), dtype="string")`.'
            )
        return keras.KerasTensor(self.compute_output_shape(texts.shape), "int32")

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:1], self.row_length)

    def get_config(self) -> dict[str, Any]:
        pieces = self.pieces
        return {
            "name": self.name,
            "model": pieces.get_config()
            if isinstance(pieces, KerasWords)
            else base64.b64encode(self.model).decode(),
            "one_line": isinstance(pieces, SentencePieces) and pieces.one_line,
            "task_prefix": self.task_prefix,
            "metadata": dataclasses.asdict(self.metadata),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = upgrade_tokenizer(config)
        model, one_line = config.pop("model"), config.pop("one_line")
        if isinstance(model, str):
            model = SentencePieces(base64.b64decode(model), one_line)
        else:
            model = KerasWords.from_config(model)
        return cls(model, metadata=Metadata(**upgrade_metadata(config.pop("metadata"))), **config)


def _open(model: object) -> tuple[Pieces, str, Metadata]:
    """The vocabulary, and the prefix and metadata that were stored with it."""
    if isinstance(model, SentencePieces | KerasWords):
        return model, "", Metadata()
    if not isinstance(model, bytes):
        raise InputError(
            f"`model` must be the bytes of a SentencePiece model, but is {model!r:.80}. Open a "
            "file with `Tokenizer.load`, and wrap a TextVectorization with `Tokenizer.from_keras`."
        )
    try:
        model, notes = sentencepiece_model.split_notes(model)
        return (
            SentencePieces(model),
            notes.pop("task_prefix", ""),
            Metadata(**upgrade_metadata(notes)),
        )
    except InputError:
        raise
    except (DecodeError, RuntimeError, OSError, ValueError, TypeError) as error:
        raise InputError("This is not a SentencePiece model, or it is damaged.") from error


def _is_symbolic(value: object) -> bool:
    return isinstance(value, keras.KerasTensor) or bool(tf.is_symbolic_tensor(value))


def _column(texts: Any) -> Any:
    """Keras's tutorials keep strings in arrays of shape `(B, 1)`."""
    return texts[:, 0] if isinstance(texts, np.ndarray) and texts.shape[1:] == (1,) else texts
