"""Texts on their way to ids: cut into parts and rewritten, and still traceable to their source."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import tensorflow as tf

from keras_transformer.support.vectors import join_by, owners, ranges

TEXT, GAP = -1, -2  # in place of an id: a part that is yet to be spelled, and one that gets no id
WHITE_SPACE = r"\t-\r\x{85}\p{Z}"  # Unicode's; RE2's own `\s` is ASCII
PUNCTUATION = r"[!-/:-@\[-`{-~\p{P}]"  # BERT's
_CUT = b"\xff"  # never a byte of UTF-8

Rewrite = Callable[[tf.Tensor], tf.Tensor]


class Characters(NamedTuple):
    codes: tf.Tensor
    part: tf.Tensor  # that each is in

    def apply(self, function: Rewrite) -> tf.Tensor:
        """A function of strings, for each character. It sees each different one only once."""
        different, index = tf.unique(self.codes)
        strings = tf.raw_ops.UnicodeEncode(
            input_values=different,
            input_splits=tf.range(tf.size(different) + 1),
            output_encoding="UTF-8",
        )
        return tf.gather(function(strings), index)

    def sizes(self) -> tf.Tensor:
        """In bytes."""
        return 1 + sum(tf.cast(self.codes >= limit, tf.int32) for limit in (2**7, 2**11, 2**16))


class Parts(NamedTuple):
    """A batch of texts as one vector of strings."""

    text: tf.Tensor
    row: tf.Tensor  # each part's text
    id: tf.Tensor  # an added token's, or else TEXT or GAP
    origin: tf.Tensor | None  # for each byte, the code point of its text that it came from

    @classmethod
    def of(cls, texts: tf.Tensor, with_origin: bool) -> Self:
        """Bytes that are not UTF-8 become U+FFFD."""
        texts, rows = (
            tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"),
            tf.range(tf.size(texts)),
        )
        parts = cls(texts, rows, tf.fill(tf.shape(rows), TEXT), None)
        if not with_origin:
            return parts
        places = ranges(tf.zeros_like(rows), tf.strings.length(texts, unit="UTF8_CHAR"))
        return parts._replace(origin=tf.gather(places, owners(parts.characters().sizes())))

    def characters(self) -> Characters:
        splits, codes = tf.raw_ops.UnicodeDecode(
            input=self.text, input_encoding="UTF-8", Tsplits=tf.int32
        )
        return Characters(codes, owners(splits[1:] - splits[:-1]))

    def starts(self) -> tf.Tensor:
        """Each part's first byte, among all."""
        return tf.cumsum(tf.strings.length(self.text), exclusive=True)

    def offsets(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """`(N, 2)`: ranges of these bytes, as ranges of their texts' own code points."""
        assert self.origin is not None
        first, last = (tf.gather(self.origin, x) for x in (starts, tf.maximum(ends - 1, starts)))
        return tf.stack([first, last + 1], axis=1)

    def cut(self, pattern: str, marked: bytes = rb"|\0|") -> Self:
        """Each match becomes a part. `marked` may show other places to cut, by its bars."""
        text = tf.strings.regex_replace(self.text, pattern, marked.replace(b"|", _CUT))
        text = tf.where(self.id == TEXT, text, self.text)
        indices, text, _ = tf.raw_ops.StringSplit(input=text, delimiter=_CUT, skip_empty=True)
        row, id_ = (tf.gather(values, indices[:, 0]) for values in (self.row, self.id))
        return self._replace(text=text, row=row, id=id_)

    def rewritten(self, function: Rewrite) -> Self:
        """`function` must treat each character by itself."""
        text = tf.where(self.id == TEXT, function(self.text), self.text)
        if self.origin is None:
            return self._replace(text=text)
        characters = self.characters()
        sizes = characters.apply(lambda x: tf.strings.length(function(x)))
        sizes = tf.where(tf.gather(self.id, characters.part) == TEXT, sizes, characters.sizes())
        return self._replace(text=text, origin=self._origin_after(characters, sizes))

    def replaced(self, characters: Characters, strings: tf.Tensor) -> Self:
        """With a string in place of each character."""
        is_text = self.id == TEXT
        text = tf.where(is_text, join_by(strings, characters.part, tf.size(self.text)), self.text)
        if self.origin is None:
            return self._replace(text=text)
        sizes = tf.strings.length(strings)
        sizes = tf.where(tf.gather(is_text, characters.part), sizes, characters.sizes())
        return self._replace(text=text, origin=self._origin_after(characters, sizes))

    def prefixed(self, prefix: str, where: tf.Tensor | bool = True) -> Self:
        """The prefix counts as coming from a part's first character. An empty part gets none."""
        where &= (self.id == TEXT) & (self.text != "")
        text = tf.where(where, prefix + self.text, self.text)
        if self.origin is None:
            return self._replace(text=text)
        starts, sizes = self.starts(), tf.strings.length(text)
        places = ranges(starts - tf.where(where, len(prefix.encode()), 0), sizes)
        places = tf.maximum(places, tf.gather(starts, owners(sizes)))
        return self._replace(text=text, origin=tf.gather(self.origin, places))

    def _origin_after(self, characters: Characters, sizes: tf.Tensor) -> tf.Tensor:
        before = tf.gather(self.origin, tf.cumsum(characters.sizes(), exclusive=True))
        return tf.gather(before, owners(sizes))


def any_of(strings: Iterable[str]) -> str:
    """A pattern for RE2 or for Python. Where several strings match, it takes the longest."""
    longest_first = sorted(strings, key=len, reverse=True)
    return "|".join(re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", string) for string in longest_first)


def lookup_table(entries: Mapping[str, Any], default: Any) -> tf.lookup.StaticHashTable:
    """Whoever uses one must hold it as an attribute, for a SavedModel to store it."""
    with tf.init_scope():
        values = tf.constant([*entries.values(), default])[:-1]
        keys = tf.constant(list(entries), tf.string)
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
