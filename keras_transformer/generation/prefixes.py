"""Making translations start with given text."""

import tensorflow as tf

from keras_transformer.generation.processors import Hypotheses
from keras_transformer.generation.steps import minus_infinity, seldom
from keras_transformer.models.protocol import Nest
from keras_transformer.tokenizers.tokenizer import Tokenizer, normalize


class Prefixes:
    """A logits processor for the search, from a string for each sentence; "" constrains nothing.

    A prefix's whole words are forced as the tokenizer splits them. Its last word may be unfinished,
    and the finished word may well split differently, so any pieces that spell it are allowed.
    It needs the whole vocabulary to be scored. With `as_bytes`, all of a prefix is only spelled.
    """

    def __init__(self, texts: tf.Tensor, tokenizer: Tokenizer, as_bytes: bool = False) -> None:
        self._pieces = tf.constant([*tokenizer.piece_bytes(), b""])  # the last is for ids beyond
        none = tf.zeros([tf.size(texts), 0], tf.int32), tf.zeros_like(texts, tf.int32), texts
        self._forced, self._forced_count, self._tails = (
            none
            if as_bytes
            else tf.cond(tf.reduce_all(texts == ""), lambda: none, lambda: _split(texts, tokenizer))
        )
        self.lengths = self._forced_count + tf.strings.length(self._tails)  # in ids, at most
        self._steps = tf.reduce_max(self.lengths)

    def initial_state(self, rows: tf.Tensor) -> Nest:
        return ()

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        def within_a_prefix() -> tf.Tensor:
            allowed = self._allowed(step.rows, step.ids[:, :, 1:], tf.size(step.vocabulary))
            return minus_infinity(~allowed)

        early = tf.shape(step.ids)[2] <= self._steps
        return seldom(early, within_a_prefix, lambda: tf.zeros([1, 1, 1]))

    def advance(self, state: Nest, token_ids: tf.Tensor) -> Nest:
        return state

    def _allowed(self, sentences: tf.Tensor, ids: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """`(A, K, V)`, given the `(A, K, position)` ids so far."""
        position = tf.shape(ids)[2]
        pieces = tf.gather(self._pieces, tf.minimum(tf.range(size), tf.size(self._pieces) - 1))
        forced_count = tf.gather(self._forced_count, sentences)[:, None, None]
        forced = tf.gather(
            tf.pad(self._forced, [[0, 0], [0, position + 1]])[:, position], sentences
        )

        # What each hypothesis has yet to spell. Few of these differ.
        spelled = tf.gather(tf.strings.length(pieces), ids) * tf.cast(
            tf.range(position) >= forced_count, tf.int32
        )
        tails = tf.broadcast_to(tf.gather(self._tails, sentences)[:, None], tf.shape(ids)[:2])
        tails = tf.where(position < forced_count[..., 0], "", tails)
        done = tf.minimum(tf.reduce_sum(spelled, axis=2), tf.strings.length(tails))
        rests = tf.strings.substr(tails, done, tf.strings.length(tails))
        rests, which = tf.unique(tf.reshape(rests, [-1]))

        rests, pieces = (
            tf.broadcast_to(x, [tf.size(rests), size]) for x in (rests[:, None], pieces)
        )
        common = tf.minimum(tf.strings.length(rests), tf.strings.length(pieces))
        starts = [tf.strings.substr(x, tf.zeros_like(common), common) for x in (rests, pieces)]
        fits = (rests == "") | ((starts[0] == starts[1]) & (common > 0))
        fits = tf.gather(fits, tf.reshape(which, tf.shape(tails)))
        return tf.where(position < forced_count, tf.range(size) == forced[:, None, None], fits)


def _split(texts: tf.Tensor, tokenizer: Tokenizer) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The padded ids of each text's whole words, their count, and the text left to spell."""
    texts = tf.strings.regex_replace(normalize(texts), "^ +", "")
    last_word = tf.strings.regex_replace(texts, "^.* ", "")
    spellable = tokenizer.detokenize(tokenizer.tokenize(last_word).to_tensor(-1)) == last_word
    words = tf.where(spellable, tf.strings.regex_replace(texts, "[^ ]*$", ""), texts)
    forced = tokenizer.tokenize(words)
    tails = tf.where(spellable & (texts != ""), " " + last_word, "")
    return forced.to_tensor(-1), tf.cast(forced.row_lengths(), tf.int32), tails
