"""Text to ids and back, with the same TensorFlow ops in training and in the exported graph."""

import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError

# Every character that Python or a terminal would take for the end of a line, and NUL.
_LINE_BREAKS = r"[\x{0}\n\x{b}\f\r\x{1c}-\x{1e}\x{85}\x{2028}\x{2029}]"
_SPACES = rf"{_LINE_BREAKS}|\t"
_TRAINER_LINE_CHARACTERS = 1000  # SentencePiece skips lines of over 4,192 bytes


class Tokenizer:
    """A SentencePiece vocabulary.

    Args:
        model: The bytes of a SentencePiece model that has pad and end ids.
        task_prefix: What `encode` puts before every text, as T5 needs of its sources. `save` does
            not store it.

    >>> tokenizer = Tokenizer.train(["a small corpus", "of two lines"], vocabulary_size=300)
    >>> tokenizer.decode(tokenizer.encode("two small 🐕"))
    'two small 🐕'
    """

    def __init__(self, model: bytes, *, task_prefix: str = "") -> None:
        if task_prefix and not task_prefix[-1].isspace():  # or it would run into the first word
            task_prefix += " "
        self._model, self.task_prefix = model, task_prefix
        try:
            self._processor = pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        except (RuntimeError, OSError) as error:
            raise InputError("This is not a SentencePiece model.") from error
        self.vocabulary_size: int = pieces.get_piece_size()
        self.pad_id: int = pieces.pad_id()
        self.end_id: int = pieces.eos_id()
        self.start_id: int = pieces.bos_id() if pieces.bos_id() >= 0 else self.pad_id
        if min(self.pad_id, self.end_id) < 0:
            raise InputError(
                "This SentencePiece model has no pad id or no end id. Train it with `pad_id=0, "
                "unk_id=1, bos_id=2, eos_id=3`, or use `Tokenizer.train`."
            )
        self._ops = tensorflow_text.SentencepieceTokenizer(model)

    @classmethod
    def train(cls, texts: Iterable[str], vocabulary_size: int = 8000) -> Self:
        """Learn byte-pair pieces. A small corpus may give fewer than `vocabulary_size`."""
        if isinstance(texts, str):
            raise InputError("`texts` is one string. Pass the sentences in a list.")
        lines = list(_trainer_lines(texts))
        if not lines:
            raise InputError("There is no text to learn a vocabulary from.")
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocabulary_size,
                hard_vocab_limit=False,
                byte_fallback=True,  # so that no character is unknown
                character_coverage=0.9999,
                normalization_rule_name="identity",  # the default rewrites "m²" and "…"
                pad_id=0,
                unk_id=1,
                bos_id=2,
                eos_id=3,
                minloglevel=2,
            )
        except RuntimeError as error:
            needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
            raise InputError(
                f"A vocabulary of {vocabulary_size} pieces is too small: the corpus's characters "
                f"and the 256 bytes need {needed[1]}. Raise `vocabulary_size`."
                if needed
                else f"No vocabulary of {vocabulary_size} pieces could be learned: {error}"
            ) from error
        return cls(model.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, task_prefix: str = "") -> Self:
        try:
            return cls(Path(path).read_bytes(), task_prefix=task_prefix)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self._model)

    def encode(self, texts: str | Iterable[str]) -> Any:
        """The ids of a text, ending with the end id; or a list of those for several texts."""
        if isinstance(texts, str):
            return self.encode([texts])[0]
        return [ids.tolist() for ids in self._encode_lazily(texts, source=True)]

    def decode(self, ids: Any) -> Any:
        """The text of ids, up to the first end id; or a list of texts for a batch of ids."""
        if len(ids) == 0 or not _is_sequence(ids[0]):
            return self.decode([ids])[0]
        rows = tf.ragged.constant([list(map(int, row)) for row in ids], tf.int32, ragged_rank=1)
        return [text.decode() for text in self._detokenize(rows.to_tensor(self.end_id)).numpy()]

    # The rest is for this package alone.

    def _encode_lazily(self, texts: Iterable[str], source: bool = False) -> Iterator[np.ndarray]:
        remaining = iter(texts)
        while chunk := list(itertools.islice(remaining, 5000)):
            ids = self._with_end(self._tokenize(tf.constant(chunk, tf.string), source))
            flat, splits = ids.flat_values.numpy(), ids.row_splits.numpy().tolist()
            yield from (flat[start:end] for start, end in itertools.pairwise(splits))

    def _tokenize(self, texts: tf.Tensor, source: bool = False) -> tf.RaggedTensor:
        """Strings `(B,)` to ids `(B, None)`, without the end id."""
        if source and self.task_prefix:
            texts = self.task_prefix + texts
        return self._ops.tokenize(normalize(texts))

    def _with_end(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        return tf.concat([ids, tf.fill([ids.nrows(), 1], self.end_id)], axis=1)

    def _detokenize(self, ids: tf.Tensor) -> tf.Tensor:
        """Ids `(B, T)` to one line of UTF-8 each. Ids that have no piece are left out."""
        before_end = tf.cumsum(tf.cast(ids == self.end_id, tf.int32), axis=1) == 0
        kept = before_end & (ids >= 0) & (ids < self.vocabulary_size)
        lengths = tf.math.count_nonzero(kept, axis=1)
        rows = tf.RaggedTensor.from_row_lengths(
            tf.gather_nd(ids, tf.where(kept)), lengths, validate=False
        )
        texts = tf.strings.regex_replace(self._ops.detokenize(rows), _LINE_BREAKS, " ")
        return tf.strings.strip(texts)

    def _piece_bytes(self) -> list[bytes]:
        """What each id adds to a text. Special ids add nothing."""
        pieces = self._processor

        def spell(index: int) -> bytes:
            piece = pieces.id_to_piece(index)
            if pieces.is_byte(index):
                return bytes([int(piece[1:-1], 16)])
            special = pieces.is_control(index) or pieces.is_unknown(index)
            return b"" if special else piece.replace("▁", " ").encode()

        return [spell(index) for index in range(self.vocabulary_size)]


def normalize(texts: tf.Tensor) -> tf.Tensor:
    """Valid UTF-8 in composed form (NFC), on one line. Nothing else is rewritten."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    return tf.strings.regex_replace(tensorflow_text.normalize_utf8(texts, "NFC"), _SPACES, " ")


def _trainer_lines(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        text = " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())
        for start in range(0, len(text), _TRAINER_LINE_CHARACTERS):
            yield text[start : start + _TRAINER_LINE_CHARACTERS]


def _is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple) or len(getattr(item, "shape", ())) > 0
