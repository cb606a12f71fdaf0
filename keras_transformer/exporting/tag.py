"""The task of a tagger: from a text of any length to labelled spans of its characters."""

import keras
import tensorflow as tf

from keras_transformer.exporting.contents import Head
from keras_transformer.exporting.guards import finite, no_longer
from keras_transformer.exporting.heads import probabilities
from keras_transformer.exporting.reading import Outputs, Reading
from keras_transformer.exporting.signatures import MAX_TEXT_BYTES, traced
from keras_transformer.support.labels import OUTSIDE, Tags
from keras_transformer.support.vectors import (
    count_by,
    owners,
    places,
    previous,
    ranges,
    running_count,
)
from keras_transformer.tokenizers.tokenizer import Tokenizer
from keras_transformer.tokenizers.words import Words, words_of

# For a text that is too long to read whole. Taggers learn from sentences, and miss more in a longer
# window than in this.
WINDOW, OVERLAP = 256, 32


class Tagging(Reading):
    kind, by_token = "tagger", True

    def __init__(self, model: keras.Model, tokenizer: Tokenizer, head: Head) -> None:
        super().__init__(model, tokenizer, head)
        self._tags = Tags.of(self.head.labels)
        self.signatures = traced({"serving_default": self._tag})

    def _tag(self, text: tf.Tensor) -> Outputs:
        text = no_longer("text", text, MAX_TEXT_BYTES)
        ids = self.tokenizer.tokenize(text, source=True)
        words = words_of(self.tokenizer, text, ids)
        rows, spans = self._spans(words, *self._tags_of(words, ids))
        count = count_by(rows >= 0, rows, tf.size(text))
        by_text = tf.RaggedTensor.from_row_lengths(spans["start"], count, validate=False)
        padding = {"label": "", "start": -1, "end": -1, "score": tf.float32.min}
        padded = {
            name: by_text.with_values(spans[name]).to_tensor(x) for name, x in padding.items()
        }
        return padded | {"count": count}

    def _tags_of(self, words: Words, ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each word's likeliest tag and its probability, from the window that it is deepest in."""
        splits, special = tf.cast(ids.row_splits, tf.int32), len(self.template.single) - 1
        lengths = splits[1:] - splits[:-1]
        room = min(self.head.max_length or WINDOW, self.max_length) - special
        overlap = min(OVERLAP, room // 2)
        step, is_whole = room - overlap, lengths + special <= self.max_length
        counts = tf.where(is_whole, tf.minimum(lengths, 1), -((overlap - lengths) // step))
        text = owners(counts)
        starts = tf.gather(splits, text) + step * ranges(0 * counts, counts)
        sizes = tf.gather(splits, text + 1) - starts
        sizes = tf.where(tf.gather(is_whole, text), sizes, tf.minimum(sizes, room))
        windows = tf.RaggedTensor.from_row_lengths(
            tf.gather(ids.values, ranges(starts, sizes)), tf.cast(sizes, tf.int64), validate=False
        )
        longest = tf.maximum(tf.reduce_max(sizes), 0) + special

        def likeliest(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shares = probabilities(outputs[:, :longest], self.head)
            missing = [[0, 0], [0, longest - tf.shape(shares)[1]]]
            tags, scores = tf.argmax(shares, 2, tf.int32), tf.reduce_max(shares, 2)
            return tf.pad(tags, missing), tf.pad(scores, missing)

        empty = tf.zeros([0, longest], tf.int32), tf.zeros([0, longest])
        tags, scores = self.run(self.template.fill([windows]), empty, likeliest)
        window = tf.maximum(words.piece - overlap // 2, 0) // step
        window = tf.minimum(window, tf.gather(counts, words.row) - 1)
        column = words.piece - window * step + len(self.template.before)
        window += tf.gather(tf.cumsum(counts, exclusive=True), words.row)
        cells = window * longest + column
        tags, scores = (tf.gather(tf.reshape(x, [-1]), cells) for x in (tags, scores))
        return tags, finite(scores)

    def _spans(self, words: Words, tags: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, Outputs]:
        """Each span's text, and its outputs. An "I-X" that follows no X begins a span too."""
        kind = tf.gather(self._tags.kind, tags)
        begins = tf.gather(self._tags.begins, tags) | (kind != previous(kind, OUTSIDE))
        begins |= words.row != previous(words.row, -1)
        first = places(begins & (kind != OUTSIDE))
        group = running_count(begins) - 1
        ends, means = tf.math.segment_max(words.end, group), tf.math.segment_mean(scores, group)
        return tf.gather(words.row, first), {
            "label": tf.gather(tf.constant(self._tags.kinds, tf.string), tf.gather(kind, first)),
            "start": tf.gather(words.start, first),
            "end": tf.gather(ends, tf.gather(group, first)),
            "score": tf.gather(means, tf.gather(group, first)),
        }
