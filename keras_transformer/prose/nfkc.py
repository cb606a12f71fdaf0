"""Unicode's compatibility form, NFKC, for vectors of valid UTF-8.

ICU has NFC in its code, but loads NFKC from data that a server may lack. So NFKC comes from a table
in the graph: it is NFC, once each compatibility character has been replaced.
"""

import functools
import itertools
import sys
import unicodedata
from collections.abc import Iterable

import tensorflow as tf
import tensorflow_text

from keras_transformer.support.vectors import cut_after, join_by, matches, places


def nfkc(words: tf.Tensor) -> tf.Tensor:
    table = _replacements()
    keys, forms = tf.constant(list(map(ord, table))), tf.constant(list(table.values()))
    parts, rows = cut_after(words, ".")
    filled = places(parts != "")
    characters, rows = tf.gather(parts, filled), tf.gather(rows, filled)
    codes = tf.raw_ops.UnicodeDecode(input=words, input_encoding="UTF-8").char_values
    nearest = tf.minimum(tf.searchsorted(keys, codes), len(table) - 1)
    replaced = tf.where(tf.gather(keys, nearest) == codes, tf.gather(forms, nearest), characters)
    return tensorflow_text.normalize_utf8(join_by(replaced, rows, tf.size(words)), "NFC")


def is_nfkc(words: tf.Tensor) -> tf.Tensor:
    """`nfkc(words) == words`, in fewer ops."""
    is_nfc = tensorflow_text.normalize_utf8(words, "NFC") == words
    return is_nfc & matches(words, f"[^{_ranges(_replacements())}]*")


def _ranges(characters: Iterable[str]) -> str:
    """Ascending characters as the inside of a short character class."""
    groups = itertools.groupby(enumerate(characters), lambda pair: ord(pair[1]) - pair[0])
    runs = ([character for _, character in group] for _, group in groups)
    return "".join(f"{run[0]}-{run[-1]}" for run in runs)


@functools.cache
def _replacements() -> dict[str, str]:
    """The characters that NFKC rewrites otherwise than NFC, in ascending order."""
    decomposable = filter(unicodedata.decomposition, map(chr, range(sys.maxunicode + 1)))
    forms = {c: unicodedata.normalize("NFKC", c) for c in decomposable}
    return {c: form for c, form in forms.items() if form != unicodedata.normalize("NFC", c)}
