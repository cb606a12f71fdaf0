"""The task of translating: one graph behind every way of doing so, with its signatures."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from keras_transformer.exporting import checks
from keras_transformer.exporting.alignment import align_words
from keras_transformer.exporting.contents import Kind
from keras_transformer.exporting.guards import (
    checked,
    never_empty,
    no_longer,
    one_each,
    valid_options,
    within,
)
from keras_transformer.exporting.sampling import Draws
from keras_transformer.exporting.sentence_model import SentenceModel
from keras_transformer.exporting.signatures import (
    INPUTS,
    MAX_ALTERNATIVES,
    MAX_SEARCH_IDS,
    MAX_TEXT_BYTES,
    Signature,
    specs,
    traced,
)
from keras_transformer.exporting.task import Decoding
from keras_transformer.generation.options import SamplingOptions, SearchOptions
from keras_transformer.generation.shortlist import Lexicon
from keras_transformer.models.decodable import Decodable
from keras_transformer.prose.answers import (
    Found,
    Handling,
    Sentences,
    Translate,
    as_they_are,
    by_sentences,
)
from keras_transformer.prose.handling import Prose
from keras_transformer.prose.lexer import LONGEST_TERM, has_long_term
from keras_transformer.prose.pairs import sentence_pairs, whole_pairs, without_empty_targets
from keras_transformer.prose.words import as_typed
from keras_transformer.support.vectors import join_by
from keras_transformer.tokenizers.metadata import treatment
from keras_transformer.tokenizers.tokenizer import Tokenizer

Outputs = dict[str, tf.Tensor]
_DEFAULTS: dict[str, Any] = {
    name: [value] for name, value in dataclasses.asdict(SearchOptions()).items()
}


class Translating(Decoding):
    """A model and its tokenizers as functions from strings to strings; see `signatures.INPUTS`.

    Attributes:
        handle: Makes a function of sentences into one of texts, as the `treatment` says.
    """

    kind: ClassVar[Kind] = "translator"

    def __init__(
        self,
        model: Decodable,
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer | None = None,
        lexicon: Lexicon | None = None,
        prose: bool | None = None,
    ) -> None:
        tokenizers = tokenizer, target_tokenizer or tokenizer
        checks.require_translators_tokenizers(model, tokenizer, target_tokenizer)
        super().__init__(model)
        self.treatment = treatment(tokenizer, prose)
        self.prose = self.treatment == "prose"
        self.sentences = sentences = SentenceModel(self.backbone, *tokenizers, lexicon)
        self.handle: Handling = by_sentences if self.treatment == "sentences" else as_they_are
        if self.prose:
            self.handle = Prose(*tokenizers, sentences.lengths(), sentences.attend)

        functions: dict[str, Callable[..., Outputs]] = {"score": self.score, "align": self.align}
        self.signatures = self.searching_signatures() | traced(functions)

    def searching_signatures(self, text: tf.TensorSpec | None = None) -> dict[str, Signature]:
        """One trace of the search serves these four, which keeps the export small."""
        first, *options = specs(INPUTS["translate"])
        draws = Draws(tf.TensorSpec([], tf.bool), *specs(INPUTS["generate"])[2:])
        inputs = [tf.TensorSpec([None], tf.int32), draws, text or first, *options]
        self._search = tf.function(self._search_texts, input_signature=inputs, autograph=False)
        functions: dict[str, Callable[..., Outputs]] = {
            "serving_default": self.serving_default,
            "translate": self.translate,
            "alternatives": self.alternatives,
            "generate": self.generate,
        }
        return traced(functions, text)

    @property
    def has_attention(self) -> bool:  # type: ignore[override]
        return self.sentences.has_attention

    def serving_default(self, text: tf.Tensor) -> Outputs:
        return _best(self._search([1], Draws.none(), text, **_DEFAULTS))

    def translate(
        self,
        text: tf.Tensor,
        beam_size: tf.Tensor,
        length_penalty: tf.Tensor,
        max_length: tf.Tensor,
        prefix: tf.Tensor,
        shortlist: tf.Tensor,
    ) -> Outputs:
        options = beam_size, length_penalty, max_length, prefix, shortlist
        return _best(self._search([1], Draws.none(), text, *options))

    def alternatives(self, text: tf.Tensor, n: tf.Tensor) -> Outputs:
        n = within("n", one_each("n", n, tf.shape(text)[0]), 1, MAX_ALTERNATIVES)
        options = _DEFAULTS | {"beam_size": tf.maximum(n, SearchOptions.beam_size)}
        # Different pieces can spell the same text, so the search finds more than are asked for.
        found = self._search(2 * n, Draws.none(), text, **options)
        found = _led_by(self._search([1], Draws.none(), text, **_DEFAULTS), found)
        most = tf.maximum(tf.reduce_max(n), 1)
        filled = tf.math.is_finite(found.score[:, :most]) & (tf.range(most) < n[:, None])
        blanks = Found("", tf.float32.min, False)
        return {"count": tf.math.count_nonzero(filled, axis=1, dtype=tf.int32)} | {
            name: tf.where(filled, values[:, :most], blank)
            for name, values, blank in zip(Found._fields, found, blanks, strict=True)
        }

    def generate(
        self,
        text: tf.Tensor,
        max_length: tf.Tensor,
        temperature: tf.Tensor,
        top_k: tf.Tensor,
        top_p: tf.Tensor,
        seed: tf.Tensor,
    ) -> Outputs:
        given = SamplingOptions(max_length, temperature, top_k, top_p, seed)
        options = valid_options(given, tf.shape(text)[0])
        limits = _DEFAULTS | {"beam_size": [1], "max_length": options.max_length}
        best = _best(self._search([1], Draws.of(options), text, **limits))
        return {"text": best["translation"], "truncated": best["truncated"]}

    def score(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        source, target = _paired(source, target)
        if isinstance(self.handle, Prose):
            languages, source = self.handle.language_tokens(source)
            sources, targets, rows = sentence_pairs(source, target)
            sources = tf.gather(languages, rows) + sources
        else:
            sources, targets, rows = whole_pairs(source, target)
        scores = self.sentences.score(sources, targets)
        return {"score": tf.math.unsorted_segment_sum(scores, rows, tf.size(source))}

    def align(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        count = tf.size(source)
        if not self.has_attention:
            message = "This model has no attention, so it cannot align words."
            return {"alignment": checked(tf.zeros([count, 0], tf.int32), False, message)}
        source, target = (never_empty(texts, "") for texts in _paired(source, target))
        if isinstance(self.handle, Prose):
            pairs = without_empty_targets(sentence_pairs(source, target, whole_words=True))
            sources, targets = self.handle.words(pairs.source, pairs.target)
        else:
            pairs = whole_pairs(source, target)
            sources, targets = as_typed(source), as_typed(target)
        written = join_by(targets.shown, targets.owner, tf.size(pairs.row))
        with tf.control_dependencies(self.sentences.target_ids("target", written)):
            targets = targets._replace(shown=tf.identity(targets.shown))
        links = align_words(sources, targets, pairs.row, tf.size(source), self.sentences.attend)
        return {"alignment": links[:count]}

    def as_searched(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The usual translations; each sentence that the model read, and what it wrote for it."""
        options = valid_options(SearchOptions(**_DEFAULTS), tf.size(text))
        ones = tf.ones_like(options.beam_size)
        seen: list[Any] = []

        def translate(sentences: Sentences) -> Found:
            found = self.sentences.translate(sentences, options, Draws.none(), ones, tf.constant(1))
            seen[:] = found, sentences
            return found

        if isinstance(self.handle, Prose):
            seen[:] = searched = self.handle.search(text, options.prefix, translate)
            whole = self.handle.put_together(*searched)
        else:
            whole = self.handle(text, options.prefix, translate)
        return whole.translation[:, 0], seen[1].source, seen[0].translation[:, 0]

    def _search_texts(
        self,
        wanted: tf.Tensor,
        draws: Draws,
        text: tf.Tensor,
        beam_size: tf.Tensor,
        length_penalty: tf.Tensor,
        max_length: tf.Tensor,
        prefix: tf.Tensor,
        shortlist: tf.Tensor,
    ) -> Found:
        """The `wanted` best answers for each text."""
        count = tf.shape(text)[0]
        given = SearchOptions(beam_size, length_penalty, max_length, prefix, shortlist)
        options = valid_options(given, count)
        ids = tf.cast(options.max_length, tf.int64) * tf.cast(options.beam_size, tf.int64)
        message = (
            f"This search could hold over {MAX_SEARCH_IDS:,} pieces. Send fewer texts at once."
        )
        text = checked(text, tf.reduce_sum(ids) <= MAX_SEARCH_IDS, message)
        translate = functools.partial(
            self.sentences.translate,
            options=options,
            draws=draws,
            wanted=tf.broadcast_to(wanted, [count]),
            width=tf.maximum(tf.reduce_max(wanted), 1),
        )
        return self.answer(text, no_longer("prefix", options.prefix, MAX_TEXT_BYTES), translate)

    def answer(self, text: tf.Tensor, prefix: tf.Tensor, translate: Translate) -> Found:
        text = no_longer("text", text, MAX_TEXT_BYTES)
        if self.prose:
            message = f"A glossary's term is over the limit of {LONGEST_TERM} characters."
            text = checked(text, ~has_long_term(text), message)
        return self.handle(text, prefix, translate)


def _paired(source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    message, equal = (
        "`source` and `target` must be equally many.",
        tf.size(source) == tf.size(target),
    )
    source, target = checked(source, equal, message), checked(target, equal, message)
    return no_longer("source", source, MAX_TEXT_BYTES), no_longer("target", target, MAX_TEXT_BYTES)


def _led_by(best: Found, others: Found) -> Found:
    """The usual translation, and those others that rank below it. A wider search may differ."""
    dropped = (others.translation == best.translation) | (others.score > best.score + 1e-4)
    others = others._replace(
        score=tf.where(dropped, -math.inf, tf.minimum(others.score, best.score))
    )
    found = Found(*(tf.concat(pair, 1) for pair in zip(best, others, strict=True)))
    order = tf.math.top_k(found.score, tf.shape(found.score)[1]).indices
    return Found(*(tf.gather(values, order, batch_dims=1) for values in found))


def _best(found: Found) -> Outputs:
    return {name: values[:, 0] for name, values in found._asdict().items()}
