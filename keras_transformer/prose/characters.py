"""What a vocabulary can spell, and the plain forms of what it cannot."""

import re
import unicodedata

import tensorflow as tf
import tensorflow_text

from keras_transformer.prose.nfkc import is_nfkc, nfkc
from keras_transformer.support.vectors import count_by, matches
from keras_transformer.tokenizers.tokenizer import Tokenizer

_BYTE = re.compile("<0x[0-9A-F]{2}>")
_PLAIN_FORMS = {
    "[‘’‚‛‹›ʼ´`′]": "'",
    "[“”„‟«»″「」『』]": '"',
    "[‐‑‒–−]": "-",
    "[—―]": " - ",
    r"\p{Z}": " ",
    r"\x{ad}": "",
    "。": ".",
    "、": ",",
}
# Unicode calls these variants too, but m2 is not m², nor TM a sign.
_NO_VARIANTS = r".*[\p{No}\p{Nl}\p{So}\p{Lm}…ªºµ].*"


class Spelling:
    """Tells which words a tokenizer spells with pieces of its own.

    Bytes do not count: a character that needs them was all but absent from the training text, and a
    model that reads one invents words.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        pieces = tokenizer.piece_bytes()
        self._unknown = [bool(_BYTE.fullmatch(name)) for name in tokenizer.piece_names()]
        self._unknown[tokenizer.unknown_id] = True
        known = [piece for piece, bad in zip(pieces, self._unknown, strict=True) if not bad]
        text = b" ".join(known).decode(errors="ignore")
        self._characters = set(text)
        self._space_id = pieces.index(b" ") if b" " in known else -1
        self.prefers_lower_case = sum(map(str.islower, text)) > sum(map(str.isupper, text))
        # Some tokenizers rewrite "²" as "2", and so hide that they lack it.
        rewritable = {c for c in self._characters if not unicodedata.is_normalized("NFKC", c)}
        self._kept_as_is = f"[ {re.escape(''.join(sorted(rewritable)))}]"

    def has(self, characters: str) -> bool:
        return self._characters.issuperset(characters)

    def spells(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For each word: whether it can be spelled, its pieces, and if one is a bare space."""
        ids = self._tokenizer.tokenize(words)
        flat, owners, count = ids.flat_values, ids.value_rowids(), tf.size(words)
        unknown = count_by(tf.gather(self._unknown, flat), owners, count) > 0
        rewritten = ~is_nfkc(tf.strings.regex_replace(words, self._kept_as_is, ""))
        dropped = matches(words, r".*[\p{Cc}\p{Co}\x{fffd}].*")
        bare_space = count_by(flat == self._space_id, owners, count) > 0
        return ~(unknown | rewritten | dropped), tf.cast(ids.row_lengths(), tf.int32), bare_space


def composed(words: tf.Tensor) -> tf.Tensor:
    return tensorflow_text.normalize_utf8(words, "NFC")


def plain(words: tf.Tensor) -> tf.Tensor:
    """Straight quotes, hyphens for dashes, and ordinary letters for wide, bold or joined ones."""
    for pattern, form in _PLAIN_FORMS.items():
        words = tf.strings.regex_replace(words, pattern, form)
    return tf.where(matches(words, _NO_VARIANTS), words, nfkc(words))


def lower(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(words, "utf-8")


def title(words: tf.Tensor) -> tf.Tensor:
    initials = tf.strings.regex_replace(words, "(?s)^(.).*", r"\1")
    return upper(initials) + lower(tf.strings.regex_replace(words, "(?s)^.", ""))


def upper(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.upper(words, "utf-8")
