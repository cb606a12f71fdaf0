"""Phrases that a translation must contain: how to spell them, and how to count them in a text."""

import tensorflow as tf

from keras_transformer.generation.steps import gather, seldom
from keras_transformer.tokenizers.tokenizer import Tokenizer, normalize

# Scripts in which a word may touch the next, or its particles.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30fc}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD_CHARACTER = rf"(?:[^\P{{L}}{_UNSPACED}]|[^\P{{M}}{_UNSPACED}]|\p{{N}})"
_NO_PIECE = "\U0010fffd"  # a private character, which no piece joins to the next


class Phrases:
    """What each sentence's translation must contain, whichever pieces spell it.

    Args:
        tokenizer: The target's.
        texts: `(B, P)` phrases, padded with "". One that a row lists twice must occur twice.
        exact: `(B, P)`: whether it may occur no more often than that. No such phrase may begin
            another of its row.
        whole_words: `(B, P)`: whether an occurrence that touches a letter or digit is left out.
        after: `(B, P)`: the place in its row of a phrase that must come earlier, or -1. The two
            must differ, and agree in `whole_words`.

    Attributes:
        ids: `(B, P, 2, L)`, padded: each phrase's pieces after a space, and after none.
        sizes: `(B, P, 2)`: how many those are; 0 where the vocabulary cannot spell the phrase.
        lengths: `(B,)`: how many ids are enough for all of a sentence's phrases.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        texts: tf.Tensor,
        exact: tf.Tensor,
        whole_words: tf.Tensor,
        after: tf.Tensor | None = None,
    ) -> None:
        self.tokenizer, self.exact, self.whole_words = tokenizer, exact, whole_words
        self.after = tf.fill(tf.shape(texts), -1) if after is None else after
        self._pieces = tf.constant([*tokenizer.piece_bytes(), b""])  # the last is for ids beyond
        shape = [tf.shape(texts)[0], tf.shape(texts)[1], 2]

        def prepared() -> tuple[tf.Tensor, ...]:
            plain = tf.strings.strip(normalize(texts))
            return plain, tf.where(whole_words, _marked(plain), plain), *self._spellings(plain)

        def none() -> tuple[tf.Tensor, ...]:
            ids = tf.fill([*shape, 1], tokenizer.pad_id)
            return texts, texts, ids, tf.zeros(shape, tf.int32), tf.zeros(shape, tf.bool)

        self.present = tf.reduce_any(texts != "")
        self.texts, self._sought, self.ids, self.sizes, self.needs_boundary = seldom(
            self.present, prepared, none
        )
        self.lengths = tf.reduce_sum(tf.reduce_max(self.sizes, axis=2), axis=1)

    def times(self) -> tf.Tensor:
        """`(B, P)`: how often each phrase must occur. One that is repeated counts where first."""
        same = self._sought[:, :, None] == self._sought[:, None]
        place = tf.range(tf.shape(same)[1])
        repeated = tf.reduce_any(same & (place < place[:, None]), axis=2)
        times = tf.math.count_nonzero(same, axis=2, dtype=tf.int32)
        return tf.where(repeated | (self.texts == ""), 0, times)

    def pieces(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._pieces, tf.minimum(ids, self._pieces.shape[0] - 1))

    def are_in(self, texts: tf.Tensor) -> tf.Tensor:
        """`(B, N)`: whether each of a sentence's `texts` has its phrases, as they are required."""
        counts, firsts = self.find(texts, tf.range(tf.shape(texts)[0]))
        times, after = self.times()[:, None], self.after[:, None]
        too_many = self.exact[:, None] & (counts > times)
        too_early = (after >= 0) & (firsts < of_earlier(firsts, after))
        return ~tf.reduce_any((times > 0) & ((counts < times) | too_many | too_early), axis=2)

    def find(self, texts: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """How often, and where first, the phrases of `rows` occur in their `texts` `(A, N)`."""
        whole_words, sought = gather((self.whole_words, self._sought), rows[:, None])
        texts = tf.where(whole_words, _marked(texts)[..., None], texts[..., None])  # (A, N, P)
        sought = tf.broadcast_to(sought, tf.shape(texts))
        places, shape = tf.where(sought != ""), tf.shape(texts, tf.int64)
        found = _occurrences(tf.gather_nd(texts, places), tf.gather_nd(sought, places))
        counts, firsts = tf.reduce_sum(found, axis=1), tf.argmax(found, 1, tf.int32)
        return tf.scatter_nd(places, counts, shape), tf.scatter_nd(places, firsts, shape)

    def _spellings(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The ids, their number, and whether they count only after the end of a word."""
        flat, tokenize = tf.reshape(texts, [-1]), self.tokenizer.tokenize
        skipped = tf.size(tokenize(tf.constant([_NO_PIECE])).flat_values)
        both = tf.concat([tokenize(flat), tokenize(_NO_PIECE + flat)[:, skipped:]], axis=0)
        ids = both.to_tensor(self.tokenizer.pad_id)
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=self.tokenizer.pad_id)
        ids = tf.transpose(tf.reshape(ids, [2, *tf.unstack(tf.shape(texts)), -1]), [1, 2, 0, 3])

        spelled, texts = tf.strings.reduce_join(self.pieces(ids), axis=3), texts[..., None]
        sizes = tf.math.count_nonzero(ids != self.tokenizer.pad_id, axis=3, dtype=tf.int32)
        sizes = tf.where((tf.strings.strip(spelled) == texts) & (texts != ""), sizes, 0)
        opens_a_word = tf.strings.regex_full_match(spelled, f"{WORD_CHARACTER}.*")
        return ids, sizes, opens_a_word & self.whole_words[..., None]


def of_earlier(values: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
    """For each phrase along the last axis, the value of the one that it must follow, or 0."""
    follows = after[..., None] == tf.range(tf.shape(after)[-1])
    return tf.reduce_sum(tf.where(follows, values[..., None, :], 0), axis=-1)


def _marked(texts: tf.Tensor) -> tf.Tensor:
    """With a mark on either side of each word, whole words can be sought as plain substrings."""
    return tf.strings.regex_replace(texts, f"{WORD_CHARACTER}+", "\x02\\0\x03")


def _occurrences(texts: tf.Tensor, sought: tf.Tensor) -> tf.Tensor:
    """1 at each byte of a text where its `sought` begins. No op takes a pattern for each string."""
    ends = tf.strings.length(texts)[:, None]
    starts = tf.minimum(tf.range(tf.maximum(tf.reduce_max(ends), 1)), ends)
    sizes = tf.broadcast_to(tf.strings.length(sought)[:, None], tf.shape(starts))
    return tf.cast(tf.strings.substr(texts[:, None], starts, sizes) == sought[:, None], tf.int32)
