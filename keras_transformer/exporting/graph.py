"""Tokenise, encode, search, detokenise: the one graph behind every way of translating."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.decoding.prefixes import Prefixes
from keras_transformer.decoding.search import Limits, Scored, default_length_cap, search
from keras_transformer.decoding.shortlist import Lexicon, shortlisted_ids
from keras_transformer.decoding.well_formed import WellFormed
from keras_transformer.errors import InputError
from keras_transformer.exporting.alignment import align_words
from keras_transformer.exporting.output_kernel import OutputKernel
from keras_transformer.exporting.signatures import (
    DEFAULT_BEAM_SIZE,
    DEFAULT_LENGTH_PENALTY,
    INPUTS,
    MAX_ALTERNATIVES,
    MAX_BEAM_SIZE,
    MAX_INPUT_BYTES,
    MAX_INPUT_IDS,
    MAX_LENGTH_PENALTY,
    MAX_OUTPUT_IDS,
    MAX_SEARCH_IDS,
)
from keras_transformer.models.base import TranslationModel
from keras_transformer.text.tokenizer import Tokenizer, normalize

Outputs = dict[str, tf.Tensor]


class TextGraph:
    """A model and its tokenizers as functions from strings to strings; see `signatures.INPUTS`."""

    def __init__(
        self,
        model: TranslationModel,
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer | None = None,
        lexicon: Lexicon | None = None,
    ) -> None:
        self.model, self.lexicon = model, lexicon
        self.source_tokenizer, self.target_tokenizer = tokenizer, target_tokenizer or tokenizer
        self._check_tokenizers()
        self.output_kernel = OutputKernel(model)
        self.input_limit = min(MAX_INPUT_IDS, model.max_positions or MAX_INPUT_IDS)
        # One trace of the search serves every signature, which keeps the export small.
        inputs = [*_specs("translate"), tf.TensorSpec([], tf.int32)]
        self._search = tf.function(self._search_texts, input_signature=inputs, autograph=False)
        self.signatures: dict[str, Callable[..., Outputs]] = {
            name: tf.function(getattr(self, name), input_signature=_specs(name), autograph=False)
            for name in INPUTS
        }

    def serving_default(self, text: tf.Tensor) -> Outputs:
        return _best(self._search(text, [DEFAULT_BEAM_SIZE], *_default_options(), 1))

    def translate(
        self,
        text: tf.Tensor,
        beam_size: tf.Tensor,
        length_penalty: tf.Tensor,
        max_length: tf.Tensor,
        prefix: tf.Tensor,
        shortlist: tf.Tensor,
    ) -> Outputs:
        return _best(
            self._search(text, beam_size, length_penalty, max_length, prefix, shortlist, 1)
        )

    def alternatives(self, text: tf.Tensor, n: tf.Tensor) -> Outputs:
        n = _within("n", _one_each("n", n, tf.size(text)), 1, MAX_ALTERNATIVES)
        most = tf.reduce_max(tf.concat([n, [1]], 0))
        # Different pieces can spell the same text, so the search finds more than are asked for.
        found = self._search(text, tf.maximum(n, DEFAULT_BEAM_SIZE), *_default_options(), 2 * most)
        texts, rank = found["translation"], tf.range(2 * most)
        repeated = tf.reduce_any((texts[:, :, None] == texts[:, None]) & (rank < rank[:, None]), 2)
        usable = ~repeated & tf.math.is_finite(found["score"]) & (rank < 2 * n[:, None])
        order = tf.argsort(tf.cast(~usable, tf.int32), stable=True)[:, :most]
        count = tf.minimum(n, tf.math.count_nonzero(usable, axis=1, dtype=tf.int32))
        filled = tf.range(most) < count[:, None]
        blanks = {"translation": "", "score": tf.float32.min, "truncated": False}
        return {"count": count} | {
            name: tf.where(filled, tf.gather(found[name], order, batch_dims=1), blank)
            for name, blank in blanks.items()
        }

    def score(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        source_ids, target_ids, labels = self._teacher_forcing(source, target)
        logits = tf.cast(self.model((source_ids, target_ids)), tf.float32)
        log_probs = tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=2)
        total = tf.reduce_sum(tf.where(labels != self.model.pad_id, log_probs, 0.0), axis=1)
        return {"score": total[: tf.size(source)]}

    def align(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        source, target = (
            tf.strings.regex_replace(normalize(x), r"[\p{Z}\x{1f}]", " ") for x in (source, target)
        )
        source_ids, target_ids, _ = self._teacher_forcing(source, target)
        _, weights = self.model((source_ids, target_ids), return_attention_scores=True)
        if not weights:
            message = "This model has no attention, so it cannot align words."
            return {"alignment": _checked(tf.zeros([tf.size(source), 0], tf.int32), False, message)}
        layers = [layer[: tf.size(source)] for layer in weights["cross"]]
        tokenizers = self.source_tokenizer, self.target_tokenizer
        return {"alignment": align_words(layers, (source, target), tokenizers)}

    def _search_texts(
        self,
        text: tf.Tensor,
        beam_size: tf.Tensor,
        length_penalty: tf.Tensor,
        max_length: tf.Tensor,
        prefix: tf.Tensor,
        shortlist: tf.Tensor,
        num_results: tf.Tensor,
    ) -> Outputs:
        """`translation`, `score` and `truncated`, each `(B, num_results)`."""
        count = tf.size(text)

        def option(name: str, values: tf.Tensor, filler: Any) -> tf.Tensor:
            return _never_empty(_one_each(name, values, count), filler)

        beam_size = _within("beam_size", option("beam_size", beam_size, 1), 1, MAX_BEAM_SIZE)
        penalty = option("length_penalty", length_penalty, 0.0)
        penalty = _within("length_penalty", penalty, 0, MAX_LENGTH_PENALTY)
        max_length = _within("max_length", option("max_length", max_length, 0), 0, MAX_OUTPUT_IDS)
        prefix, text = option("prefix", prefix, ""), _never_empty(text, "")
        prefix = tf.cond(tf.reduce_all(prefix == ""), lambda: prefix, lambda: self._whole(prefix))
        prefixes = Prefixes(prefix, self.target_tokenizer)

        source_ids, cut = self._ids(text, self.source_tokenizer, source=True)
        blank = tf.strings.regex_full_match(normalize(text), r"[\s\p{Z}\x{feff}]*") & (prefix == "")
        caps = default_length_cap(self.model, source_ids) + prefixes.lengths
        caps = tf.where(max_length > 0, max_length, tf.minimum(caps, MAX_OUTPUT_IDS))
        most_ids = tf.reduce_sum(tf.cast(caps, tf.int64)) * tf.cast(
            tf.reduce_max(beam_size), tf.int64
        )
        message = (
            f"This search could hold over {MAX_SEARCH_IDS:,} pieces. Send fewer texts at once."
        )
        caps = _checked(caps, most_ids <= MAX_SEARCH_IDS, message)
        # Reading a variable costs as much as a small op, so read each once and not at every step.
        with keras.StatelessScope([(w, tf.convert_to_tensor(w)) for w in self.model.weights]):
            scored = self._scored(source_ids, option("shortlist", shortlist, False), prefix)
            ids, scores = search(
                self.model,
                source_ids,
                Limits(beam_size, penalty, tf.where(blank, 1, caps)),
                num_results=num_results,
                scored=scored,
                constraints=[prefixes, WellFormed(self.target_tokenizer, scored.ids)],
            )
        texts = self.target_tokenizer.detokenize(tf.reshape(ids, [-1, tf.shape(ids)[2]]))
        capped = ~tf.reduce_any(ids == self.model.end_id, axis=2)
        blank = blank[:, None]
        outputs = {
            "translation": tf.where(blank, "", tf.reshape(texts, tf.shape(scores))),
            "score": tf.where(blank, tf.where(tf.range(num_results) == 0, 0.0, -math.inf), scores),
            "truncated": ~blank & (cut[:, None] | capped),
        }
        return {name: value[:count] for name, value in outputs.items()}

    def _whole(self, prefix: tf.Tensor) -> tf.Tensor:
        _, cut = self._ids(prefix, self.target_tokenizer, source=False)
        return _checked(prefix, ~cut, self._too_long("prefix"))

    def _scored(self, source_ids: tf.Tensor, wanted: tf.Tensor, prefix: tf.Tensor) -> Scored:
        """The whole vocabulary, unless every text asks for less and none has a prefix."""
        model, lexicon = self.model, self.lexicon
        size = model.target_vocabulary_size or model.vocabulary_size

        def everything() -> Scored:
            _, *bias = model.output_weights()
            return Scored(tf.range(size), (self.output_kernel.read(), *bias))

        if lexicon is None:
            message = "This model has no shortlist. `keras-transformer train` stores one."
            ids, weights = everything()
            return Scored(_checked(ids, ~wanted, message), weights)

        def shortlisted() -> Scored:
            shared = self.source_tokenizer is self.target_tokenizer
            ids = shortlisted_ids(lexicon, source_ids, size, copy=shared)
            return Scored(ids, model.output_weights(ids))

        return tf.cond(tf.reduce_all(wanted & (prefix == "")), shortlisted, everything)

    def _ids(
        self, texts: tf.Tensor, tokenizer: Tokenizer, source: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Padded ids within the limit, `(B, S)`, and whether each text had to be cut for that."""
        ids = tokenizer.tokenize(tf.strings.substr(texts, 0, MAX_INPUT_BYTES), source)
        cut = (ids.row_lengths() >= self.input_limit) | (tf.strings.length(texts) > MAX_INPUT_BYTES)
        ids = tokenizer.with_end(ids[:, : self.input_limit - 1])
        return ids.to_tensor(self.model.pad_id), cut

    def _teacher_forcing(self, source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Source ids, the decoder's inputs, and its labels. Cut text would give wrong answers."""
        paired = tf.size(source) == tf.size(target)
        source = _checked(source, paired, "`source` and `target` must be equally many.")
        source_ids, cut = self._ids(_never_empty(source, ""), self.source_tokenizer, source=True)
        source_ids = _checked(source_ids, ~cut, self._too_long("source"))
        with tf.control_dependencies([source]):
            labels, cut = self._ids(_never_empty(target, ""), self.target_tokenizer, source=False)
        labels = _checked(labels, ~cut, self._too_long("target"))
        target_ids = tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=self.model.start_id)
        return source_ids, target_ids, labels

    def _too_long(self, name: str) -> str:
        return f"A `{name}` is over the limit of {self.input_limit} pieces. Split it up."

    def _check_tokenizers(self) -> None:
        model, source, target = self.model, self.source_tokenizer, self.target_tokenizer
        sizes = model.vocabulary_size, model.target_vocabulary_size or model.vocabulary_size
        for side, tokenizer, size in zip(
            ("source", "target"), (source, target), sizes, strict=True
        ):
            if tokenizer.vocabulary_size > size:
                raise InputError(
                    f"The {side} tokenizer has {tokenizer.vocabulary_size} pieces, but the model "
                    f"has {size}. Give the tokenizer that it was trained with."
                )
        if model.target_vocabulary_size not in (None, model.vocabulary_size) and source is target:
            raise InputError("This model has a target vocabulary, so it needs `target_tokenizer`.")
        ours = model.pad_id, model.start_id, model.end_id
        theirs = target.pad_id, target.start_id, target.end_id
        if ours != theirs or source.pad_id != model.pad_id:
            raise InputError(
                f"The model's pad, start and end ids are {ours}, but the tokenizer's are {theirs}."
            )


def _specs(signature: str) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None], dtype, name) for name, dtype in INPUTS[signature].items()]


def _default_options() -> tuple[Any, ...]:
    return [DEFAULT_LENGTH_PENALTY], [0], [""], [False]


def _best(found: Outputs) -> Outputs:
    return {name: value[:, 0] for name, value in found.items()}


def _checked(value: tf.Tensor, condition: tf.Tensor | bool, message: str) -> tf.Tensor:
    """`value`, which nothing can use before `condition` is known to hold throughout."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])
    with tf.control_dependencies([check]):
        return tf.identity(value)


def _within(name: str, values: tf.Tensor, low: float, high: float) -> tf.Tensor:
    message = f"`{name}` must be from {low} to {high}."
    return _checked(values, (values >= low) & (values <= high), message)


def _one_each(name: str, values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    fits = (tf.size(values) == 1) | (tf.size(values) == count)
    message = f"`{name}` must hold one value, or one for each text."
    return tf.broadcast_to(_checked(values, fits, message), [count])


def _never_empty(values: tf.Tensor, filler: Any) -> tf.Tensor:
    """A model cannot run on no rows, so an empty request gets one, whose answer is dropped."""
    return tf.concat([values, tf.fill([tf.maximum(1 - tf.size(values), 0)], filler)], axis=0)
