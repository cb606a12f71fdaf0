"""From words to subwords: WordPiece, Unigram, and byte-pair encoding (BPE) of bytes or of text."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_text
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from keras_transformer.errors import InputError
from keras_transformer.support.vectors import owners, previous, running_count, total_before
from keras_transformer.tokenizers.parts import lookup_table
from keras_transformer.tokenizers.sentencepiece_model import ops_of

_Piece = ModelProto.SentencePiece
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
# GPT-2's: a printable character for each byte.
_ALPHABET = [byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte) for byte in range(256)]
_TO_BYTES = dict(zip(_ALPHABET, range(256), strict=True))
_BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")
_NO_SPACE_BEFORE = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")


class Subwords(NamedTuple):
    """Those of several words in turn."""

    ids: tf.Tensor
    counts: tf.Tensor  # for each word
    bytes: tuple[tf.Tensor, tf.Tensor] | None  # where each starts and ends in its word


class Model(tf.Module):
    """A `model` of `tokenizer.json`."""

    unknown_id: int | None = None
    mark = ""  # what each piece but a word's first begins with, if anything

    def __call__(self, words: tf.Tensor, with_offsets: bool) -> Subwords:
        raise NotImplementedError

    def spelling(self, piece: str) -> bytes:
        """What a piece adds to a text."""
        raise NotImplementedError


def ids_of(spec: dict[str, Any]) -> dict[str, int]:
    vocabulary = spec["vocab"]
    if isinstance(vocabulary, dict):
        return vocabulary
    return {piece: index for index, (piece, _) in enumerate(vocabulary)}


def model_of(
    spec: dict[str, Any], names: list[str], special: Collection[int], is_byte_level: bool
) -> Model:
    """`names` has the piece of each id. No text is ever spelled with one that is `special`."""
    kinds = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}
    kind = spec.get("type") or next((name for key, name in kinds.items() if key in spec), None)
    if kind == "WordPiece":
        return _WordPiece(spec, names, special)
    if kind == "Unigram" and not is_byte_level:
        scores = {index: score for index, (_, score) in enumerate(spec["vocab"])}
        return _Unigram(spec, TrainerSpec.UNIGRAM, names, scores, special, spec["unk_id"])
    if kind != "BPE":
        raise InputError(f"A {kind} model cannot be reproduced: only WordPiece, BPE and Unigram.")
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if spec.get(key):
            raise InputError(f"BPE with `{key}` cannot be reproduced in a graph.")
    ids = spec["vocab"]
    # SentencePiece merges the pair whose piece scores best, and so the earliest merge must.
    scores = {index: 0.0 for piece, index in ids.items() if len(piece) == 1}
    for rank, pair in enumerate(spec["merges"]):
        scores.setdefault(ids["".join(pair.split(" ") if isinstance(pair, str) else pair)], -rank)
    if is_byte_level:
        return _OfBytes(spec, names, scores, special)
    if spec.get("ignore_merges") or not (spec.get("byte_fallback") or spec.get("fuse_unk")):
        raise InputError("BPE of text needs `byte_fallback` or `fuse_unk`, and no `ignore_merges`.")
    return _OfText(spec, TrainerSpec.BPE, names, scores, special, ids.get(spec["unk_token"]))


class _WordPiece(Model):
    def __init__(self, spec: dict[str, Any], names: list[str], special: Collection[int]) -> None:
        super().__init__()
        ids, self._longest = spec["vocab"], spec["max_input_chars_per_word"]
        self.unknown_id, self.mark = ids[spec["unk_token"]], spec["continuing_subword_prefix"]
        pieces = [  # no word holds a space
            name if ids.get(name) == index and index not in special and name else f" {index}"
            for index, name in enumerate(names)
        ]
        self._ops = tensorflow_text.FastWordpieceTokenizer(
            pieces,
            self.mark,
            max_bytes_per_word=4 * self._longest,
            token_out_type=tf.int32,
            unknown_token=pieces[self.unknown_id],
            no_pretokenization=True,
        )

    def __call__(self, words: tf.Tensor, with_offsets: bool) -> Subwords:
        too_long = tf.strings.length(words, unit="UTF8_CHAR") > self._longest
        ids, starts, ends = self._ops.tokenize_with_offsets(tf.where(too_long, " ", words))
        counts = tf.cast(ids.row_lengths(), tf.int32)
        if not with_offsets:
            return Subwords(ids.values, counts, None)
        starts, ends = (tf.cast(x.values, tf.int32) for x in (starts, ends))
        whole = tf.gather(tf.strings.length(words), owners(counts))
        ends = tf.where(ids.values == self.unknown_id, whole, ends)
        return Subwords(ids.values, counts, (starts, ends))

    def spelling(self, piece: str) -> bytes:
        if piece.startswith(self.mark) and piece != self.mark:
            return piece.removeprefix(self.mark).encode()
        return (piece if piece.startswith(_NO_SPACE_BEFORE) else " " + piece).encode()


class _OfText(Model):
    """Pieces of text, as in the BPE of Llama 2."""

    def __init__(
        self,
        spec: dict[str, Any],
        kind: int,
        names: list[str],
        scores: dict[int, float],
        special: Collection[int],
        unknown_id: int | None,
    ) -> None:
        super().__init__()
        if unknown_id is None:
            raise InputError("This vocabulary has no unknown piece, and does not spell in bytes.")
        self.unknown_id, self._has_bytes = unknown_id, bool(spec.get("byte_fallback"))
        self._ops = _sentencepiece(kind, names, scores, special, unknown_id, self._has_bytes)

    def __call__(self, words: tf.Tensor, with_offsets: bool) -> Subwords:
        if not with_offsets:
            ids = self._ops.tokenize(words)
            return Subwords(ids.values, tf.cast(ids.row_lengths(), tf.int32), None)
        ids, *ends = self._ops.tokenize_with_offsets(words)
        starts, ends = (tf.cast(x.values, tf.int32) for x in ends)
        return Subwords(ids.values, tf.cast(ids.row_lengths(), tf.int32), (starts, ends))

    def spelling(self, piece: str) -> bytes:
        byte = self._has_bytes and _BYTE_PIECE.fullmatch(piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()


class _Unigram(_OfText):
    """In "xxxxx", "xx xxx" scores as "xxx xx" does. SentencePiece lets rounding choose.

    The `tokenizers` package adds exactly, and puts the shortest first.
    """

    def __init__(self, spec: dict[str, Any], kind: int, names: list[str], *rest: Any) -> None:
        super().__init__(spec, kind, names, *rest)
        roots: dict[str, int] = {}  # two pieces can change places if they repeat the same string
        found = [roots.setdefault(x[: (x + x).find(x, 1)], len(roots)) for x in names]
        self._roots = tf.constant(found)
        self._sizes = tf.constant([len(name.encode()) for name in names])

    def __call__(self, words: tf.Tensor, with_offsets: bool) -> Subwords:
        ids, counts, edges = super().__call__(words, with_offsets)
        word, root, size = owners(counts), tf.gather(self._roots, ids), tf.gather(self._sizes, ids)
        run = running_count((word != previous(word, -1)) | (root != previous(root, -1))) - 1
        order = tf.math.top_k(
            -tf.cast(run, tf.int64) * 2**16 - tf.cast(size, tf.int64), tf.size(ids)
        )[1]
        if edges is not None:
            sizes = tf.gather(edges[1] - edges[0], order)
            starts = tf.gather(tf.math.segment_min(edges[0], run), run) + total_before(sizes, run)
            edges = starts, starts + sizes
        return Subwords(tf.gather(ids, order), counts, edges)


class _OfBytes(Model):
    """The BPE of GPT-2. As in `tokenizers`, a byte that the vocabulary lacks is passed over."""

    def __init__(
        self,
        spec: dict[str, Any],
        names: list[str],
        scores: dict[int, float],
        special: Collection[int],
    ) -> None:
        super().__init__()
        ids = spec["vocab"]
        missing = [rf"\x{{{code:x}}}" for code in _ALPHABET if chr(code) not in ids]
        if missing and spec.get("unk_token"):
            raise InputError("BPE of bytes with an `unk_token` cannot be reproduced in a graph.")
        self._missing, self._sizes = "|".join(missing), tf.constant(list(map(len, names)))
        self._ops = _sentencepiece(TrainerSpec.BPE, [*names, ""], scores, special, len(names))
        whole = {piece: index for piece, index in ids.items() if index not in special}
        self._whole_words = lookup_table(whole, -1) if spec.get("ignore_merges") else None

    def __call__(self, words: tf.Tensor, with_offsets: bool) -> Subwords:
        words = tf.raw_ops.UnicodeEncode(
            input_values=tf.gather(
                _ALPHABET,
                tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), "int32"),
            ),
            input_splits=tf.cumsum(tf.pad(tf.strings.length(words), [[1, 0]])),
            output_encoding="UTF-8",
        )
        if self._missing:
            words = tf.strings.regex_replace(words, self._missing, "")
        whole = None if self._whole_words is None else self._whole_words.lookup(words)
        found = self._ops.tokenize(words if whole is None else tf.where(whole < 0, words, "a"))
        ids, counts = found.values, tf.cast(found.row_lengths(), tf.int32)
        if whole is not None:
            whole = tf.gather(whole, owners(counts))
            ids = tf.where(whole < 0, ids, whole)
        if not with_offsets:
            return Subwords(ids, counts, None)
        sizes = tf.gather(self._sizes, ids)
        starts = total_before(sizes, owners(counts))
        return Subwords(ids, counts, (starts, starts + sizes))

    def spelling(self, piece: str) -> bytes:
        return piece.translate(_TO_BYTES).encode("latin-1")


def _sentencepiece(
    kind: int,
    names: list[str],
    scores: dict[int, float],
    special: Collection[int],
    unknown_id: int,
    has_bytes: bool = False,
) -> tensorflow_text.SentencepieceTokenizer:
    """A model that rewrites nothing, and that spells with the pieces that have a score."""
    model = ModelProto(
        trainer_spec={"model_type": kind, "byte_fallback": has_bytes},
        normalizer_spec=dict.fromkeys(
            ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces"), False
        ),
    )
    for index, name in enumerate(names):
        if has_bytes and _BYTE_PIECE.fullmatch(name):
            model.pieces.add(piece=name, type=_Piece.BYTE)
        elif index in scores and index not in special and index != unknown_id:
            model.pieces.add(piece=name, score=scores[index])
        else:  # under a name that no word holds
            unused = _Piece.UNKNOWN if index == unknown_id else _Piece.CONTROL
            model.pieces.add(piece=f"<no piece {index}>", type=unused)
    return ops_of(model.SerializeToString())
