"""The handling of prose: whatever goes in comes out translated, or comes out untouched."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.prose.answers import Found, Sentences, Translate, combine
from keras_transformer.prose.characters import upper
from keras_transformer.prose.clauses import Lengths
from keras_transformer.prose.lexer import MARKS, Kind, is_kind
from keras_transformer.prose.numbers import Numbers
from keras_transformer.prose.prefixes import beginnings, no_beginnings
from keras_transformer.prose.reading import Reader, Reading
from keras_transformer.prose.required import collect, find
from keras_transformer.prose.restoring import Attend, restore
from keras_transformer.prose.sentences import LANGUAGE_TOKEN, NEEDS_NO_SPACE
from keras_transformer.prose.words import Words, as_read
from keras_transformer.support.vectors import (
    count_by,
    counts_in,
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
    places: tf.Tensor  # of the tokens, among all that were read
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
        self._read_output = self._read if target is source else Reader(target, target, lengths)
        self._numbers = Numbers(source.metadata.source_language, source.metadata.target_language)
        # A graph holds one copy of each half, however many functions of sentences it wraps.
        inputs = [tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.string, tf.int32)]
        self._before = tf.function(self._take_apart, inputs, autograph=False)
        self.put_together = tf.function(self._put_together, autograph=False)

    def __call__(self, texts: tf.Tensor, prefixes: tf.Tensor, translate: Translate) -> Found:
        return Found(*self.put_together(*self.search(texts, prefixes, translate)))

    def search(
        self, texts: tf.Tensor, prefixes: tf.Tensor, translate: Translate
    ) -> tuple[Found, Sentences, _Withheld, _Layout]:
        """The model's own answers, and the sentences that it read for them.

        A sentence whose answer lacks a number or a term is searched again, with that one hidden. If
        it then lacks another, they all are. This is a loop, so that a graph holds the search once.
        """

        def attempt(rounds: tf.Tensor, hidden: tf.Tensor, rows: tf.Tensor, *kept: Any) -> Any:
            read = sentences, withheld, _ = self._before(texts, prefixes, hidden)
            rows = tf.cond(rounds == 0, lambda: tf.range(tf.size(sentences.row)), lambda: rows)
            new = translate(tf.nest.map_structure(lambda x: tf.gather(x, rows), sentences))
            found = tf.cond(rounds == 0, lambda: new, lambda: _updated(kept[0], rows, new))
            kind, shown, _, required = withheld.tokens
            asked = places((kind == Kind.NUMBER) | ((kind == Kind.TERM) & (shown != required)))
            found, lost = tf.cond(
                tf.size(asked) > 0,
                lambda: self._lost(asked, found, withheld, all_or_none=rounds > 0),
                lambda: (found, asked),
            )
            hidden = tf.concat([hidden, tf.gather(withheld.places, lost)], 0)
            return rounds + 1, hidden, tf.unique(tf.gather(withheld.owners, lost)).y, found, *read

        none, outputs = (
            tf.zeros([0], tf.int32),
            self._before.get_concrete_function().structured_outputs,
        )
        nothing = Found(*(tf.fill([0, 0], value) for value in ("", 0.0, False)))
        empty = tf.nest.map_structure(lambda x: tf.zeros([0] * x.shape.rank, x.dtype), outputs)
        start = tf.constant(0), none, none, nothing, *empty
        return tuple(
            tf.while_loop(
                lambda rounds, _, rows, *kept: (rounds == 0) | (tf.size(rows) > 0),
                attempt,
                start,
                tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), start),
                parallel_iterations=1,
            )[3:]
        )

    def _lost(
        self, asked: tf.Tensor, found: Found, withheld: _Withheld, all_or_none: tf.Tensor
    ) -> tuple[Found, tf.Tensor]:
        """The answers that have the tokens at these places, and the places that the best lacks."""
        count, width = tf.unstack(tf.shape(found.score), 2)
        owners, texts = tf.gather(withheld.owners, asked), tf.reshape(found.translation, [-1])
        answers = tf.reshape(owners[:, None] * width + tf.range(width), [-1])
        each = tf.repeat(asked, width)
        terms = tf.gather(withheld.tokens.required, each)
        kept = self._numbers.kept(withheld.tokens.shown, each, answers, texts)
        mentions = tf.as_string(answers) + " " + terms
        has_all = find(terms, tf.gather(texts, answers))[0] >= counts_in(mentions, mentions)
        kept = tf.where(terms == "", kept, has_all)
        wrong = tf.reshape(count_by(~kept, answers, count * width) > 0, [count, width])
        lost = tf.where(all_or_none, tf.gather(wrong[:, 0], owners), ~kept[::width])
        found = found._replace(score=tf.where(wrong, -math.inf, found.score))
        return found, tf.gather(asked, places(lost))

    def words(self, sources: tf.Tensor, targets: tf.Tensor) -> tuple[Words, Words]:
        """Those of texts and of their translations, as the search read and wrote them."""
        return as_read(sources, self._read), as_read(targets, self._read_output, is_output=True)

    def language_tokens(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each text's first word if that chooses a language, as `>>deu<<` does; and the rest."""
        if not self._read.source.has("<>"):
            return tf.fill(tf.shape(texts), ""), texts
        rests = tf.strings.regex_replace(texts, f"^{LANGUAGE_TOKEN}", "")
        sizes = tf.strings.length(texts) - tf.strings.length(rests)
        return tf.strings.substr(texts, tf.zeros_like(sizes), sizes), rests

    def _take_apart(
        self, texts: tf.Tensor, prefixes: tf.Tensor, hidden: tf.Tensor
    ) -> tuple[Sentences, _Withheld, _Layout]:
        languages, texts = self.language_tokens(texts)
        reading, segments = self._read(texts, hidden)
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
            kept,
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
        self, found: Found, sentences: Sentences, withheld: _Withheld, layout: _Layout
    ) -> Found:
        found = found._replace(translation=self._restored(found, sentences.prefix, withheld))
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
                tf.gather(values, index) for values in (sizes, ends, *withheld[3:], forced)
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


def _updated(found: Found, rows: tf.Tensor, new: Found) -> Found:
    pairs = zip(found, new, strict=True)
    return Found(*(tf.tensor_scatter_nd_update(a, rows[:, None], b) for a, b in pairs))
