"""The task of a language model: from a prompt to the text that follows it."""

import dataclasses

import tensorflow as tf

from keras_transformer.exporting import checks
from keras_transformer.exporting.batches import in_batches
from keras_transformer.exporting.guards import checked, no_longer, valid_options
from keras_transformer.exporting.sampling import Draws, text_keys
from keras_transformer.exporting.signatures import (
    MAX_OUTPUT_IDS,
    MAX_SEARCH_IDS,
    MAX_TEXT_BYTES,
    UNSIZED_OUTPUT_IDS,
    traced,
)
from keras_transformer.exporting.task import Task
from keras_transformer.generation.loop import Stops, sample
from keras_transformer.generation.options import SamplingOptions
from keras_transformer.generation.processors import Hypotheses
from keras_transformer.generation.steps import minus_infinity
from keras_transformer.generation.well_formed import WellFormed
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.protocol import Nest
from keras_transformer.prose.vectors import matches
from keras_transformer.tokenizers.tokenizer import Tokenizer

MAX_PROMPT_IDS = 2048
_BUDGET = 2**13  # the places in one batch's cache
_GREEDY = dataclasses.asdict(SamplingOptions(temperature=0.0))


class Generating(Task):
    """`generate`, and `serving_default`, which is greedy. A prompt and its answer add up."""

    kind = "language model"

    def __init__(self, model: Decodable, tokenizer: Tokenizer) -> None:
        checks.require_size("model's", tokenizer, model.vocabulary_size)
        checks.require_same_ids(model, tokenizer)
        super().__init__(model)
        self.tokenizer = tokenizer
        # A model that says it has no start or end id was trained without the tokenizer's.
        self._start_id = None if model.start_id is None else tokenizer.start_id
        self._end_id = None if model.end_id is None else tokenizer.end_id
        spare = [b""] * (model.vocabulary_size - tokenizer.vocabulary_size)
        self._spellings = tokenizer.piece_bytes() + spare
        self._generate = traced({"generate": self.generate})["generate"]
        self.signatures = traced({"serving_default": self.serving_default})
        self.signatures["generate"] = self._generate

    def serving_default(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._generate(text, **{name: [value] for name, value in _GREEDY.items()})

    def generate(
        self,
        text: tf.Tensor,
        max_length: tf.Tensor,
        temperature: tf.Tensor,
        top_k: tf.Tensor,
        top_p: tf.Tensor,
        seed: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        given = SamplingOptions(max_length, temperature, top_k, top_p, seed)
        options = valid_options(given, tf.size(text))
        text = no_longer("text", text, MAX_TEXT_BYTES)
        after_space = self._after_space(text)
        prompts, lengths = self._prompts(
            tf.where(after_space, tf.strings.regex_replace(text, " $", ""), text)
        )
        caps = tf.where(options.max_length > 0, options.max_length, UNSIZED_OUTPUT_IDS)
        message = f"These texts could reach over {MAX_SEARCH_IDS:,} pieces. Send fewer at once."
        fits = tf.reduce_sum(tf.cast(lengths + caps, tf.int64)) <= MAX_SEARCH_IDS
        lengths = checked(lengths, fits, message)

        def batch(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            own, new_word = tf.gather(lengths, rows), tf.gather(after_space, rows)
            end_id, own_caps = -1 if self._end_id is None else self._end_id, tf.gather(caps, rows)
            size = tf.minimum(tf.reduce_max(own_caps), self.model.max_positions or MAX_OUTPUT_IDS)
            with self.backbone.running() as weights:
                written = sample(
                    *(self.model, None, tf.gather(prompts, rows)[:, : tf.reduce_max(own)], own),
                    Stops(own_caps, end_id, size),
                    Draws.of(options).sampling(rows, text_keys(tf.gather(text, rows))),
                    [_Spelled(self.tokenizer, self._spellings, new_word)],
                    weights,
                )
            ids = checked(written.ids, written.finite, "The model gave NaN. Check its weights.")
            real = tf.sequence_mask(written.lengths, tf.shape(ids)[1])
            pieces = tf.where(real, tf.gather(self._spellings, ids), "")
            return tf.strings.reduce_join(pieces, axis=1), ~written.ended

        empty = tf.fill([0], ""), tf.fill([0], False)
        new, truncated = in_batches(
            batch, empty, lengths=lengths, costs=lengths + caps, budget=_BUDGET
        )
        joined = tf.strings.regex_replace(new, "^ ", "")
        if self.tokenizer.separates_words:  # the prompt has that space already, or needs none
            new = tf.where(after_space | (text == ""), joined, new)
        return {"text": new, "truncated": truncated}

    def _prompts(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Padded ids, and how many each row has. Nothing is cut: too many are refused."""
        ids = self.tokenizer.tokenize(text, source=True)
        lengths = tf.cast(ids.row_lengths(), tf.int32) + int(self._start_id is not None)
        limit = min(MAX_PROMPT_IDS, self.model.max_positions or MAX_PROMPT_IDS)
        message = f"A `text` is over the limit of {limit} pieces. Shorten it."
        lengths = checked(lengths, lengths <= limit, message)
        message = "This model has no start id, so a `text` must not be empty."
        lengths = checked(lengths, lengths > 0, message)
        with tf.control_dependencies([lengths]):
            padded = ids.with_flat_values(tf.identity(ids.flat_values)).to_tensor(0)
        if self._start_id is not None:
            padded = tf.pad(padded, [[0, 0], [1, 0]], constant_values=self._start_id)
        return padded, lengths

    def _after_space(self, text: tf.Tensor) -> tf.Tensor:
        """Whether each prompt ends in a space, which belongs to the next word's first piece."""
        return matches(text, rf".*[^\S{self.tokenizer.layout}]") & self.tokenizer.separates_words


class _Spelled(WellFormed):
    """As `WellFormed`; and where `new_word`, the first piece may not continue the prompt's word."""

    def __init__(self, tokenizer: Tokenizer, spellings: list[bytes], new_word: tf.Tensor) -> None:
        super().__init__(tokenizer, tf.range(len(spellings)))
        continues = [piece[:1] not in (b"", b" ") for piece in spellings]
        self._first = minus_infinity(new_word[:, None, None] & continues)

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        first = tf.cond(tf.shape(step.ids)[2] == 1, lambda: self._first, lambda: tf.zeros([1] * 3))
        return super().rule_out(step, state) + first
