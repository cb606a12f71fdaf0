"""The words that a text's pieces form. A tagger keeps a word's tag at its first piece."""

import enum
from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from keras_transformer.support.vectors import count_by, matches, places, previous, running_count
from keras_transformer.tokenizers.parts import PUNCTUATION, WHITE_SPACE, Parts

if TYPE_CHECKING:
    from keras_transformer.tokenizers.tokenizer import Tokenizer

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


class Words(NamedTuple):
    """Those of a batch, in turn."""

    row: tf.Tensor
    piece: tf.Tensor  # the place of its first among its text's, without special ids
    start: tf.Tensor  # in code points
    end: tf.Tensor


class _Piece(enum.IntEnum):
    """What a piece says of itself."""

    GOES_ON = 0
    UNKNOWN = 1
    BEGINS = 2
    SPACE = 3  # which belongs to the piece after it


def words_of(tokenizer: "Tokenizer", texts: tf.Tensor, ids: tf.RaggedTensor) -> Words:
    """`ids` are the texts' own. As in BERT, a word ends at white space and at punctuation.

    In a script that has no spaces, each piece is a word.
    """
    characters, rows = Parts.of(texts, False).characters(), tf.cast(ids.value_rowids(), tf.int32)
    sizes = count_by(characters.part >= 0, characters.part, tf.size(texts))
    before = tf.gather(tf.cumsum(sizes, exclusive=True), rows)
    starts, ends = tf.unstack(tokenizer.locate(texts).values + before[:, None], 2, axis=1)

    is_space = characters.apply(lambda x: matches(x, f"[{WHITE_SPACE}]"))
    is_alone = is_space | characters.apply(lambda x: matches(x, f"{PUNCTUATION}|{_UNSPACED}"))
    borders = _so_far(is_alone | previous(is_alone, True))
    after_border = tf.gather(borders, starts + 1) > tf.gather(borders, previous(ends, 0))
    kinds = tf.gather(_kinds(tokenizer), ids.values)
    after_space = previous(kinds == int(_Piece.SPACE), False)
    is_first = (kinds == int(_Piece.UNKNOWN)) & after_border & ~after_space
    is_first |= (kinds >= int(_Piece.BEGINS)) | (rows != previous(rows, -1))

    # A word has no white space at its edges, and white space alone is no word.
    word, seen, visible = running_count(is_first) - 1, _so_far(~is_space), places(~is_space)
    first = tf.gather(seen, tf.math.segment_min(starts, word))
    last = tf.gather(seen, tf.math.segment_max(ends, word)) - 1
    kept = places(first <= last)
    pieces, first, last = (tf.gather(x, kept) for x in (places(is_first), first, last))
    rows, before = tf.gather(rows, pieces), tf.gather(before, pieces)
    pieces -= tf.gather(tf.cast(ids.row_splits, tf.int32), rows)
    start, end = tf.gather(visible, first), tf.gather(visible, last) + 1
    return Words(rows, pieces, start - before, end - before)


def _so_far(mask: tf.Tensor) -> tf.Tensor:
    """At each place, and at two more, how many earlier values are true."""
    return running_count(tf.pad(mask, [[1, 1]]))


def _kinds(tokenizer: "Tokenizer") -> tf.Tensor:
    if mark := getattr(tokenizer.pieces, "subword_mark", None):
        goes_on = (name.startswith(mark) and name != mark for name in tokenizer.piece_names())
        kinds = [_Piece.GOES_ON if x else _Piece.BEGINS for x in goes_on]
    else:
        kinds = [
            _Piece.SPACE if x == b" " else _Piece.BEGINS if x[:1] == b" " else _Piece.UNKNOWN
            for x in tokenizer.piece_bytes()
        ]
    return tf.constant(list(map(int, kinds)), tf.uint8)
