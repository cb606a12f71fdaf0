"""What `Tokenizer` asks of a vocabulary, and two kinds of it: SentencePiece's, and Keras's."""

from typing import Any, Protocol, Self

import keras
import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError
from keras_transformer.support.vectors import count_by, cut_after, owners, total_before
from keras_transformer.tokenizers.normalizers import composed
from keras_transformer.tokenizers.parts import Parts
from keras_transformer.tokenizers.sentencepiece_model import ops_of
from keras_transformer.tokenizers.template import Template

# Every character that Python or a terminal would take for the end of a line, and NUL.
_LINE_BREAKS = r"\x{0}\n\x{b}\f\r\x{1c}-\x{1e}\x{85}\x{2028}\x{2029}"


def normalize(texts: tf.Tensor, spaces: str = rf"{_LINE_BREAKS}\t") -> tf.Tensor:
    """Valid UTF-8 in composed form (NFC), with a space for each of `spaces`."""
    texts = tensorflow_text.normalize_utf8(_valid(texts), "NFC")
    return tf.strings.regex_replace(texts, f"[{spaces}]", " ")


def _valid(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


class Pieces(Protocol):
    """A numbered vocabulary, with the TensorFlow ops that apply it."""

    size: int
    pad_id: int
    unknown_id: Any  # None where every text is spelled in bytes
    start_id: int | None
    end_id: int | None
    row_length: int | None
    template: Template

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Strings `(B,)` to int32 ids `(B, None)`."""

    def locate(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """`(B, None, 2)`: where each of those ids starts and ends, in code points."""

    def join(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """Ids `(B, None)` to strings `(B,)`."""

    def names(self) -> list[str]:
        """Each id's piece, as the vocabulary lists it."""

    def spellings(self) -> list[bytes]:
        """What each id adds to a text."""


class SentencePieces(tf.Module):
    """A SentencePiece model. A line break or a tab that it would not give back becomes a space.

    Args:
        one_line: They all do, whatever the model.
    """

    def __init__(self, model: bytes, one_line: bool = False) -> None:
        super().__init__()
        self.model, self.one_line = model, one_line
        self._processor = pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = pieces.get_piece_size()
        if not self.size:
            raise InputError("This is not a SentencePiece model: it has no pieces.")
        self.pad_id: int = pieces.pad_id()
        self.unknown_id: int = pieces.unk_id()
        self.start_id: int | None = pieces.bos_id() if pieces.bos_id() >= 0 else self.pad_id
        self.end_id: int | None = pieces.eos_id()
        self.row_length: int | None = None
        if min(self.pad_id, pieces.eos_id()) < 0:
            raise InputError(
                "This SentencePiece model has no pad id or no end id. Train it with `pad_id=0, "
                "unk_id=1, bos_id=2, eos_id=3`, or use `Tokenizer.train`."
            )
        self.template = Template.ending_in(self.end_id)
        self._is_lossless = not one_line and "▁▁" in pieces.normalize("a  b")
        has_pieces = [mark for mark in "\n\t" if pieces.piece_to_id(mark) != self.unknown_id]
        kept = "" if one_line else "\n\t" if self._is_lossless else has_pieces
        self.layout = "".join(x for x in kept if x in pieces.decode(pieces.encode(f"a{x}b")))
        self._breaks = r"\x{0}" if "\n" in self.layout else _LINE_BREAKS
        self._spaces = self._breaks + ("" if "\t" in self.layout else r"\t")
        self._ops = ops_of(model)

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self._ops.tokenize(normalize(texts, self._spaces))

    def locate(self, texts: tf.Tensor) -> tf.RaggedTensor:
        parts = composed(Parts.of(texts, with_origin=True))
        parts = parts.rewritten(lambda x: tf.strings.regex_replace(x, f"[{self._spaces}]", " "))
        ids, *edges = self._ops.tokenize_with_offsets(parts.text)
        before = tf.gather(parts.starts(), ids.value_rowids())
        starts, ends = (tf.cast(x.values, tf.int32) + before for x in edges)
        spelled = tf.strings.substr(tf.strings.reduce_join(parts.text), starts, ends - starts)
        spaces = tf.strings.length(tf.strings.regex_replace(spelled, "(?s)^( *)[^ ].*|.*", r"\1"))
        return ids.with_values(parts.offsets(starts + spaces, ends))

    def join(self, ids: tf.RaggedTensor) -> tf.Tensor:
        if not self._is_lossless:
            texts = self._ops.detokenize(ids)
            return tf.strings.strip(tf.strings.regex_replace(texts, f"[{self._breaks}]", " "))
        # The op would drop every space that begins a text, and not just the one that `split` added.
        texts = _valid(tf.strings.reduce_join(tf.gather(self.spellings(), ids), axis=1))
        adds_space = self._processor.normalize("a") != "a"
        return tf.strings.regex_replace(texts, "^ ", "") if adds_space else texts

    def names(self) -> list[str]:
        return list(self._processor.id_to_piece(list(range(self.size))))

    def spellings(self) -> list[bytes]:
        pieces = self._processor

        def spell(index: int, name: str) -> bytes:
            if pieces.is_byte(index):
                return bytes([int(name[1:-1], 16)])
            special = pieces.is_control(index) or pieces.is_unknown(index)
            return b"" if special else name.replace("▁", " ").encode()

        return [spell(index, name) for index, name in enumerate(self.names())]


class KerasWords(tf.Module):
    """The words, or characters, of a `TextVectorization`."""

    def __init__(
        self, layer: keras.layers.TextVectorization, start: str | None, end: str | None
    ) -> None:
        super().__init__()
        if not isinstance(layer, keras.layers.TextVectorization):
            raise InputError(f"Expected a TextVectorization, but got a {type(layer).__name__}.")
        config = layer.get_config()
        if config["output_mode"] != "int" or config["ngrams"] or config["split"] is None:
            raise InputError(
                "This TextVectorization does not give one id for each word. Make it with "
                '`output_mode="int"`, a `split`, and no `ngrams`.'
            )
        self._words = tuple(map(str, layer.get_vocabulary()))
        self.size, self.pad_id, self.unknown_id = len(self._words), 0, 1
        if self.size <= 2:
            raise InputError("This TextVectorization has no vocabulary yet. Call its `adapt`.")
        self.start_id, self.end_id = self._find("start", start), self._find("end", end)
        self.row_length: int | None = config["output_sequence_length"]
        self.template = Template.ending_in(self.end_id)
        self._standardize, self._split = config["standardize"], config["split"]
        self.separator = "" if self._split == "character" else " "
        # A copy that cuts nothing, and that stays as it is if the original is adapted again.
        self._layer = keras.layers.TextVectorization(
            standardize=self._standardize, split=self._split, vocabulary=list(self._words[2:])
        )

    def split(self, texts: tf.Tensor) -> tf.RaggedTensor:
        ids = tf.cast(self._layer.call(_valid(texts)), tf.int32)
        return tf.RaggedTensor.from_tensor(ids, padding=self.pad_id)

    def locate(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Each id gets the word that it came from, less any dropped marks at its edges."""
        if callable(self._standardize) or callable(self._split):
            raise InputError("A TextVectorization with a function of your own has no offsets.")
        words, rows = cut_after(_valid(texts), r"[\t-\r ]+|[^\t-\r ]+" if self.separator else ".")
        sizes = tf.strings.length(words, unit="UTF8_CHAR")
        starts = total_before(sizes, rows)
        ends = starts + sizes
        if "strip_punctuation" in (self._standardize or ""):
            leading, trailing = (
                tf.strings.length(words) - tf.strings.length(tf.strings.regex_replace(words, x, ""))
                for x in ("^[[:punct:]]+", "[[:punct:]]+$")
            )
            starts, ends = starts + leading, ends - trailing
        word = owners(tf.cast(self.split(words).row_lengths(), tf.int32))
        offsets, rows = tf.gather(tf.stack([starts, ends], 1), word), tf.gather(rows, word)
        counts = tf.cast(count_by(rows >= 0, rows, tf.size(texts)), tf.int64)
        return tf.RaggedTensor.from_row_lengths(offsets, counts, validate=False)

    def join(self, ids: tf.RaggedTensor) -> tf.Tensor:
        words = tf.gather(tf.constant(self.spellings()), ids)
        texts = tf.strings.reduce_join(words, axis=1)
        return tf.strings.strip(texts) if self.separator else texts

    def names(self) -> list[str]:
        return list(self._words)

    def spellings(self) -> list[bytes]:
        special = self.pad_id, self.unknown_id, self.start_id, self.end_id
        return [
            b"" if index in special else (self.separator + word).encode()
            for index, word in enumerate(self._words)
        ]

    def get_config(self) -> dict[str, Any]:
        start, end = (i and self._words[i] for i in (self.start_id, self.end_id))
        return {
            "standardize": keras.saving.serialize_keras_object(self._standardize),
            "split": keras.saving.serialize_keras_object(self._split),
            "vocabulary": list(self._words[2:]),
            "output_sequence_length": self.row_length,
            "start": start,
            "end": end,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        start, end = options.pop("start"), options.pop("end")
        for name in ("standardize", "split"):
            options[name] = keras.saving.deserialize_keras_object(options[name])
        return cls(keras.layers.TextVectorization(**options), start, end)

    def _find(self, name: str, word: str | None) -> int | None:
        if word is not None and word not in self._words[2:]:
            raise InputError(
                f"`{name}` is {word!r}, which is not a word of this vocabulary. Give it as "
                '`get_vocabulary()` lists it: by default, "[start]" is standardised to "start".'
            )
        return None if word is None else self._words.index(word)
