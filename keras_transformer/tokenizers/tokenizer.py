"""Text to ids and back, with the same TensorFlow ops in training and in the exported graph."""

import base64
import dataclasses
import functools
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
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
from keras_transformer.tokenizers.published import files
from keras_transformer.tokenizers.published.chat import Chat
from keras_transformer.tokenizers.published.vocabulary import PublishedPieces
from keras_transformer.tokenizers.spans import tag_ids
from keras_transformer.tokenizers.template import Template
from keras_transformer.tokenizers.vocabularies import KerasWords, Pieces, SentencePieces, normalize

__all__ = ["Tokenizer", "normalize"]

NOT_FOR_TRANSLATING = (
    "This tokenizer's special ids are an encoder's or a language model's. A translator needs one "
    "that ends each text with its end id, as those of T5 and of `Tokenizer.train` do."
)


@register
class Tokenizer(keras.layers.Layer):
    """A vocabulary, and a Keras layer from strings `(B,)` to padded ids `(B, T)`.

    Make one with `train`, `load` or `from_keras`, or get one from `from_pretrained`.

    Args:
        model: The bytes of a SentencePiece model that has pad and end ids.
        task_prefix: What is put before every source text, as T5 needs. By default, the stored one.
        metadata: What is known of the texts that it was trained on. By default, the stored ones.
        target: The tokenizer of the model's targets, if those have a vocabulary of their own.

    Call arguments:
        texts: Strings `(B,)`. Each gets the special ids that the vocabulary puts round a text.
        pairs: A second text for each row, as a cross-encoder reads it.
        max_length: Cut each row to so many ids, the special ones included. By default nothing is.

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
        target: "Tokenizer | None" = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        pieces, stored_prefix, stored_metadata = _open(model)
        prefix = stored_prefix if task_prefix is None else task_prefix
        # A prefix ends with a space, or it would run into the first word.
        self.task_prefix = prefix if not prefix or prefix[-1].isspace() else prefix + " "
        self.pieces, self.metadata, self.target = pieces, metadata or stored_metadata, target
        self.vocabulary_size, self.row_length = pieces.size, pieces.row_length
        self.pad_id, self.unknown_id = pieces.pad_id, pieces.unknown_id
        # None where a published vocabulary has none, or `from_keras` was given no such word.
        self.start_id: Any = pieces.start_id
        self.end_id: Any = pieces.end_id
        self.supports_jit, self.built = False, True

    @classmethod
    def train(
        cls, texts: Iterable[str], vocabulary_size: int = 8000, lowercase: bool = False
    ) -> "Tokenizer":
        """Learn byte-pair pieces. A small corpus may give fewer than `vocabulary_size`.

        Line breaks, tabs and indents come back as typed if the texts hold them. Otherwise each
        run of them is read as one space. With `lowercase`, every text is read in lower case.
        """
        texts = list(each_text(texts))
        return record_texts(
            texts, cls(sentencepiece_model.learn(texts, vocabulary_size, lowercase))
        )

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
        """A `tokenizer.json` or a `vocab.txt`, with the configs beside it; or SentencePiece's."""
        try:
            if Path(path).is_dir():
                raise InputError("This is a folder. Name the tokenizer's file in it.")
            if Path(path).suffix.lower() not in (".json", ".txt"):
                return cls(Path(path).read_bytes(), task_prefix=task_prefix)
            pieces, notes = files.read(Path(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        stored = notes.pop("task_prefix", "")
        prefix = stored if task_prefix is None else task_prefix
        return cls(pieces, task_prefix=prefix, metadata=Metadata(**notes))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a SentencePiece model or a `tokenizer.json`, with the prefix and the metadata."""
        notes = dataclasses.asdict(self.metadata) | {"task_prefix": self.task_prefix or None}
        known = {name: value for name, value in notes.items() if value is not None}
        is_published, suffix = self.is_published, Path(path).suffix.lower()
        if suffix == ".txt" or is_published != (suffix == ".json"):
            ending = ".json" if is_published else ".model"
            raise InputError(f"{path} could not be loaded again. Give it the ending {ending}.")
        if isinstance(self.pieces, PublishedPieces):
            files.write(Path(path), self.pieces, known)
        else:
            Path(path).write_bytes(sentencepiece_model.with_notes(self.model, known))

    def replace(self, *, task_prefix: str | None = None, metadata: Metadata | None = None) -> Self:
        """The same vocabulary with another prefix, or other metadata."""
        prefix = self.task_prefix if task_prefix is None else task_prefix
        metadata = metadata or self.metadata
        return type(self)(self.pieces, task_prefix=prefix, metadata=metadata, target=self.target)

    @property
    def is_published(self) -> bool:
        return isinstance(self.pieces, PublishedPieces)

    @property
    def end_ids(self) -> tuple[int, ...]:
        """A model for chat may have several."""
        if isinstance(self.pieces, PublishedPieces):
            return tuple(self.pieces.roles.end_ids)
        return () if self.end_id is None else (self.end_id,)

    @property
    def suits_a_translator(self) -> bool:
        """Whether a text gets its end id and no other, and pad and unknown pieces have ids."""
        ends_texts = self.pieces.template.single == Template.ending_in(self.end_id).single
        return ends_texts and self.pad_id >= 0 and self.unknown_id is not None

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        """What stands before a language model's text."""
        if self.is_published:
            return tuple(self.pieces.template.before)
        return () if self.start_id is None else (self.start_id,)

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
        if self.is_published:
            return "".join(mark for mark in "\n\t" if mark.encode() in self.piece_bytes())
        return self.pieces.layout if isinstance(self.pieces, SentencePieces) else ""

    @property
    def model(self) -> bytes:
        """The SentencePiece model alone, without the prefix and the metadata."""
        if self.is_published:
            raise InputError("This needs a SentencePiece model, not a tokenizer.json or vocab.txt.")
        if not isinstance(self.pieces, SentencePieces):
            raise InputError(
                "This tokenizer wraps a TextVectorization, so it has no SentencePiece model. Save "
                "it as a layer of a Keras model, or save the TextVectorization."
            )
        return self.pieces.model

    # In Python.

    def encode(self, texts: Any) -> Any:
        """The ids of a text, with its special ids; or a list of those for several texts.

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
        if isinstance(ids, int | np.integer) or getattr(ids, "ndim", 1) == 0:
            return self.decode([ids])
        if len(ids) == 0 or np.ndim(ids[0]) == 0:
            return self.decode([ids])[0]
        rows = tf.ragged.constant([list(map(int, row)) for row in ids], tf.int32, ragged_rank=1)
        return [text.decode() for text in self.detokenize(rows.to_tensor(-1)).numpy()]

    def encode_lazily(self, texts: Iterable[str], source: bool = False) -> Iterator[np.ndarray]:
        """Each text's ids with its special ids, for a stream of any length."""
        remaining = each_text(texts)
        while chunk := list(itertools.islice(remaining, 5000)):
            ids = self.pieces.template.fill([self.tokenize(tf.constant(chunk, tf.string), source)])
            flat, splits = ids.flat_values.numpy(), ids.row_splits.numpy().tolist()
            yield from (flat[start:end] for start, end in itertools.pairwise(splits))

    def label(
        self, texts: Any, spans: Any, labels: Sequence[str], max_length: int | None = None
    ) -> np.ndarray:
        """A tagger's labels `(B, T)`, one for each id of a call.

        A word's first piece gets the index of its tag, and every other id gets -100. A span that
        begins or ends within a word is moved to the word's edge, with a warning that names it.

        Args:
            spans: For each text, a list of `(start, end, name)`, in code points.
            labels: The names of the tags, such as `["O", "B-PER", "I-PER"]`.
        """
        return tag_ids(self, list(each_text(_column(texts))), spans, labels, max_length)

    def chat(self, messages: Any) -> list[int]:
        """The ids of a conversation, up to where the assistant is to speak, by the chat template.

        Each message is a dict with a "role", such as "system" or "user", and its "content".
        """
        return self.chat_template.encode([messages])[0]

    @property
    def has_chat(self) -> bool:
        return isinstance(self.pieces, PublishedPieces) and bool(self.pieces.roles.chat_template)

    @functools.cached_property
    def chat_template(self) -> Chat:
        return Chat(self.pieces)

    def piece_bytes(self) -> list[bytes]:
        """What each id adds to a text. Special ids add nothing."""
        return self.pieces.spellings()

    def piece_names(self) -> list[str]:
        """Each id's piece, as the vocabulary lists it."""
        return self.pieces.names()

    # In a graph.

    def tokenize(self, texts: tf.Tensor, source: bool = False) -> tf.RaggedTensor:
        """Strings `(B,)` to ids `(B, None)`, without special ids. A source gets the task prefix."""
        if source and self.task_prefix:
            texts = self.task_prefix + texts
        return self.pieces.split(texts)

    def locate(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """`(B, None, 2)`: the offsets of the ids that `tokenize` gives for sources."""
        found = self.pieces.locate(self.task_prefix + texts)
        return found.with_values(tf.maximum(found.values - len(self.task_prefix), 0))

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
        for end_id in self.end_ids:
            kept &= tf.cumsum(tf.cast(ids == end_id, tf.int32), axis=1) == 0
        lengths = tf.math.count_nonzero(kept, axis=1)
        rows = tf.RaggedTensor.from_row_lengths(
            tf.gather_nd(ids, tf.where(kept)), lengths, validate=False
        )
        return self.pieces.join(rows)

    # As a layer.

    def __call__(
        self, texts: Any, pairs: Any = None, max_length: int | None = None, **kwargs: Any
    ) -> Any:
        if unknown := kwargs.keys() - {"training", "mask"}:
            raise TypeError(f"A tokenizer takes `pairs` and `max_length`, but no `{min(unknown)}`.")
        # Keras would make the strings a tensor of its backend, and only TensorFlow has those.
        if isinstance(texts, keras.KerasTensor):
            given = {"pairs": pairs, "max_length": max_length}
            return super().__call__(
                texts, **{k: x for k, x in given.items() if x is not None}, **kwargs
            )
        return self.call(texts, pairs, max_length)

    def call(self, texts: Any, pairs: Any = None, max_length: int | None = None) -> tf.Tensor:
        if not tf.executing_eagerly() and (format := internals.converter()):
            raise InputError(
                f'A tokenizer has TensorFlow\'s string ops, which the format "{format}" lacks. '
                "Export a SavedModel, or a model from ids with `tokenizer.save` beside it."
            )
        texts = _as_tensor(texts)
        shape = self.compute_output_spec(texts).shape
        sides = [self.tokenize(tf.reshape(texts, [-1]), source=True)]
        if pairs is not None:
            pairs = tf.reshape(_as_tensor(pairs, "pairs"), [-1])
            if tf.executing_eagerly() and len(pairs) != tf.size(texts):
                raise InputError(f"There are {tf.size(texts)} texts, but {len(pairs)} `pairs`.")
            sides.append(self.tokenize(pairs))
        ids = self.pad(self.pieces.template.fill(sides, max_length))
        ids = ids[:, : self.row_length]  # a TextVectorization's own `output_sequence_length`
        return tf.ensure_shape(ids[0] if len(shape) == 1 else ids, shape)

    def offsets(self, texts: Any, *, max_length: int | None = None) -> tf.Tensor:
        """`(B, T, 2)`: where each id of a call starts and ends in its text, in code points.

        A special id, a task prefix and padding have `(0, 0)`.
        """
        texts = _as_tensor(texts)
        found = self.locate(tf.reshape(texts, [-1]))
        offsets = self.pieces.template.fill([found], max_length).to_tensor(0)
        missing = tf.maximum((self.row_length or 1) - tf.shape(offsets)[1], 0)
        offsets = tf.pad(offsets, [[0, 0], [0, missing], [0, 0]])[:, : self.row_length]
        return offsets[0] if texts.shape.rank == 0 else offsets

    def compute_output_spec(
        self, texts: Any, pairs: Any = None, max_length: int | None = None
    ) -> keras.KerasTensor:
        if texts.dtype not in ("string", tf.string) or tuple(texts.shape[1:]) not in ((), (1,)):
            raise InputError(
                f"A tokenizer takes one string for each row, but got {texts.dtype} of shape "
                f'{tuple(texts.shape)}. Use `keras.Input((), dtype="string")`.'
            )
        return keras.KerasTensor(self.compute_output_shape(texts.shape), "int32")

    def compute_output_shape(self, texts_shape: Any) -> tuple[int | None, ...]:
        return (*texts_shape[:1], self.row_length)

    def get_config(self) -> dict[str, Any]:
        pieces = self.pieces
        return {
            "name": self.name,
            "model": _config_of(pieces),
            "one_line": isinstance(pieces, SentencePieces) and pieces.one_line,
            "task_prefix": self.task_prefix,
            "metadata": dataclasses.asdict(self.metadata),
        } | ({"target": self.target.get_config()} if self.target else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = upgrade_tokenizer(config)
        model, one_line = config.pop("model"), config.pop("one_line")
        if isinstance(model, str):
            model = SentencePieces(base64.b64decode(model), one_line)
        elif "roles" in model:
            spec = json.loads(zlib.decompress(base64.b64decode(model["spec"])))
            model = PublishedPieces(spec, files.roles_from(model["roles"]))
        else:
            model = KerasWords.from_config(model)
        if "target" in config:
            config["target"] = cls.from_config(config["target"])
        return cls(model, metadata=Metadata(**upgrade_metadata(config.pop("metadata"))), **config)


def _config_of(pieces: Any) -> Any:
    if isinstance(pieces, PublishedPieces):
        spec = base64.b64encode(pieces.packed).decode()
        return {"spec": spec, "roles": dataclasses.asdict(pieces.roles)}
    if isinstance(pieces, KerasWords):
        return pieces.get_config()
    return base64.b64encode(pieces.model).decode()


def _open(model: object) -> tuple[Pieces, str, Metadata]:
    """The vocabulary, and the prefix and metadata that were stored with it."""
    if isinstance(model, SentencePieces | KerasWords | PublishedPieces):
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


def _as_tensor(texts: Any, name: str = "texts") -> tf.Tensor:
    if tf.is_tensor(texts):
        return texts
    is_one = isinstance(texts, str | bytes)
    return tf.constant(texts if is_one else list(each_text(_column(texts), name)), tf.string)


def _column(texts: Any) -> Any:
    """Keras's tutorials keep strings in arrays of shape `(B, 1)`."""
    return texts[:, 0] if isinstance(texts, np.ndarray) and texts.shape[1:] == (1,) else texts
