"""The handling of prose: whatever goes in comes out translated, or comes out untouched."""

import math
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.answers import Found, Sentences, Translate, combine
from keras_transformer.prose.characters import upper
from keras_transformer.prose.clauses import Lengths
from keras_transformer.prose.lexer import MARKS, is_kind
from keras_transformer.prose.prefixes import beginnings, no_beginnings
from keras_transformer.prose.reading import Reader, Reading
from keras_transformer.prose.required import collect
from keras_transformer.prose.restoring import Attend, restore
from keras_transformer.prose.sentences import LANGUAGE_TOKEN, NEEDS_NO_SPACE
from keras_transformer.prose.vectors import (
    count_by,
    following,
    join_by,
    matches,
    places,
    running_count,
)
from keras_transformer.tokenizers.tokenizer import Tokenizer


class _Withheld(NamedTuple):
    """What the model is not told of its sentences."""

    tokens: Reading
    owners: tf.Tensor  # the sentence of each token; the rest have a value for each sentence
    language: tf.Tensor
    in_capitals: tf.Tensor
    prefix: tf.Tensor  # as typed


class _Layout(NamedTuple):
    copies: tf.Tensor  # each segment as it comes back, unless it is a sentence
    rows: tf.Tensor  # the text of each segment
    sentences: tf.Tensor  # the segment of each sentence
    touches_next: tf.Tensor  # for each sentence, whether the next follows with no space
    finished: tf.Tensor  # for each text, what its prefix has settled


class Prose:
    """Splits texts, hides what must come back as typed, and puts the translations together.

    Args:
        source, target: The model's tokenizers.
        lengths: How long a sentence the model can take, in pieces.
        attend: Called for each sentence that has tags or symbols to put back.
    """

    def __init__(
        self, source: Tokenizer, target: Tokenizer, lengths: Lengths, attend: Attend
    ) -> None:
        self._read, self._attend = Reader(source, target, lengths), attend
        # A graph holds one copy of each half, however many functions of sentences it wraps.
        self._before = tf.function(self._take_apart, autograph=False)
        self._after = tf.function(self._put_together, autograph=False)

    def __call__(self, texts: tf.Tensor, prefixes: tf.Tensor, translate: Translate) -> Found:
        sentences, withheld, layout = self._before(texts, prefixes)
        return Found(*self._after(translate(sentences), sentences.prefix, withheld, layout))

    def language_tokens(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each text's first word if that chooses a language, as `>>deu<<` does; and the rest."""
        if not self._read.source.has("<>"):
            return tf.fill(tf.shape(texts), ""), texts
        rests = tf.strings.regex_replace(texts, f"^{LANGUAGE_TOKEN}", "")
        sizes = tf.strings.length(texts) - tf.strings.length(rests)
        return tf.strings.substr(texts, tf.zeros_like(sizes), sizes), rests

    def _take_apart(
        self, texts: tf.Tensor, prefixes: tf.Tensor
    ) -> tuple[Sentences, _Withheld, _Layout]:
        languages, texts = self.language_tokens(texts)
        reading, segments = self._read(texts)
        begun = tf.cond(
            tf.reduce_all(prefixes == ""),
            lambda: no_beginnings(prefixes, segments),
            lambda: beginnings(prefixes, reading, segments, self._read.target),
        )
        searched = segments.is_sentence & ~begun.replaced
        chosen = places(searched)
        rows, count = tf.gather(segments.row, chosen), tf.size(chosen)
        copies = join_by(reading.written, segments.of_tokens, tf.size(searched))
        layout = _Layout(
            copies=tf.where(begun.replaced, "", copies),
            rows=segments.row,
            sentences=chosen,
            touches_next=tf.gather(following(segments.is_sentence, False), chosen),
            finished=begun.finished,
        )

        kept = places(tf.gather(searched, segments.of_tokens) & ~begun.given)
        tokens = Reading(*(tf.gather(values, kept) for values in reading))
        owners = tf.gather(running_count(searched) - 1, tf.gather(segments.of_tokens, kept))
        withheld = _Withheld(
            tokens,
            owners,
            language=tf.gather(languages, rows),
            in_capitals=tf.gather(segments.in_capitals, chosen),
            prefix=tf.gather(begun.begun, chosen),
        )
        sources = tf.strings.regex_replace(join_by(tokens.shown, owners, count), "  +", " ")
        sentences = Sentences(
            source=withheld.language + tf.strings.strip(sources),
            prefix=tf.gather(begun.forced, chosen),
            required=collect(tokens, owners, count),
            row=rows,
        )
        return sentences, withheld, layout

    def _put_together(
        self, found: Found, forced: tf.Tensor, withheld: _Withheld, layout: _Layout
    ) -> Found:
        found = found._replace(translation=self._restored(found, forced, withheld))
        count = tf.size(layout.finished)
        texts, scores, truncated = combine(found, tf.gather(layout.rows, layout.sentences), count)
        texts += tf.where(layout.touches_next[:, None] & ~matches(texts, NEEDS_NO_SPACE), " ", "")
        parts = tf.tile(layout.copies[:, None], [1, tf.shape(texts)[1]])
        parts = tf.tensor_scatter_nd_update(parts, layout.sentences[:, None], texts)
        texts = layout.finished[:, None] + join_by(parts, layout.rows, count)
        return Found(texts, scores, truncated)

    def _restored(self, found: Found, forced: tf.Tensor, withheld: _Withheld) -> tf.Tensor:
        """Every translation with its capitals, spans and marks. Most sentences have no spans."""
        texts, tokens, owners = found.translation, withheld.tokens, withheld.owners
        has_spans = (tokens.required != "") | is_kind(tokens.kind, *MARKS)
        has_spans = (count_by(has_spans, owners, tf.size(forced)) > 0) | (withheld.prefix != "")
        cells = tf.where(has_spans[:, None] & (found.score > -math.inf))
        sizes = count_by(owners >= 0, owners, tf.size(forced))
        ends = tf.cumsum(sizes)

        def restore_one(cell: tf.Tensor) -> tf.Tensor:
            index = cell[0]
            size, end, language, in_capitals, prefix, start = (
                tf.gather(values, index) for values in (sizes, ends, *withheld[2:], forced)
            )

            def attend(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
                return self._attend(tf.concat([[language], source], 0), target)[:, 1:]

            own = tf.range(end - size, end)
            reading = Reading(*(tf.gather(values, own) for values in tokens))
            text = tf.gather_nd(texts, cell)
            return restore(
                reading, text, attend, in_capitals=in_capitals, prefix=prefix, forced=start
            )

        one_text = tf.TensorSpec([], tf.string)
        restored = tf.map_fn(
            restore_one, cells, fn_output_signature=one_text, parallel_iterations=1
        )
        plain = tf.where(withheld.in_capitals[:, None], upper(texts), texts)
        return tf.tensor_scatter_nd_update(plain, cells, restored)
