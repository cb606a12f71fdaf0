"""The task of a language model: from a prompt to the text that follows it."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.exporting import checks
from keras_transformer.exporting.batches import in_batches
from keras_transformer.exporting.guards import checked, no_longer, valid_options
from keras_transformer.exporting.prompts import Prompter, Prompts
from keras_transformer.exporting.sampling import Draws, text_keys
from keras_transformer.exporting.signatures import (
    INPUTS,
    MAX_OUTPUT_IDS,
    MAX_SEARCH_IDS,
    MAX_TEXT_BYTES,
    UNSIZED_OUTPUT_IDS,
    specs,
    traced,
)
from keras_transformer.exporting.task import Decoding
from keras_transformer.generation.controls import Controls
from keras_transformer.generation.loop import Sampler, Stops, Written
from keras_transformer.generation.options import ContinuingOptions
from keras_transformer.generation.prefixes import Prefixes
from keras_transformer.generation.processors import Hypotheses
from keras_transformer.generation.steps import gather, minus_infinity
from keras_transformer.generation.well_formed import WellFormed
from keras_transformer.models.decodable import Decodable
from keras_transformer.models.protocol import Nest
from keras_transformer.support.common import each_id
from keras_transformer.tokenizers.tokenizer import Tokenizer

MAX_STOP_BYTES = 256
_BUDGET = 2**13  # the places in one batch's cache
_DEFAULTS = {name: [value] for name, value in dataclasses.asdict(ContinuingOptions()).items()}

Outputs = dict[str, tf.Tensor]


class Generating(Decoding):
    """Its signatures differ in how they make a prompt, and share one sampling loop."""

    kind = "language model"

    def __init__(self, model: Decodable, tokenizer: Tokenizer) -> None:
        checks.require_size("model's", tokenizer, model.vocabulary_size)
        checks.require_same_ids(model, tokenizer)
        super().__init__(model)
        self.tokenizer, prompter = tokenizer, Prompter(model, tokenizer)
        # A model that says it has no end id was trained without the tokenizer's.
        has_end = None not in (model.end_id, tokenizer.end_id)
        self._end_ids = sorted({*each_id(model.end_id), *tokenizer.end_ids}) if has_end else []
        self._spellings = prompter.spellings
        signature = [Prompts.specs(), *specs(INPUTS["continue"])]
        self._write = tf.function(self._answers, signature, autograph=False)
        prompting = {"generate": prompter.as_typed, "continue": prompter.to_complete}
        prompting |= {"chat": prompter.of_chat} if prompter.has_chat else {}
        functions = {name: self._signature(name, make) for name, make in prompting.items()}
        greedy = self._signature("serving_default", prompter.as_typed, temperature=[0.0])
        self.signatures = traced({"serving_default": greedy, **functions})

    def _signature(self, name: str, prompts: Callable[[tf.Tensor], Prompts], **fixed: Any) -> Any:
        def run(*values: tf.Tensor, **named: tf.Tensor) -> Outputs:
            given = dict(zip(INPUTS[name], values, strict=False)) | named
            text = no_longer("text", given.pop("text"), MAX_TEXT_BYTES)
            return dict(self._write(prompts(text), text, *(_DEFAULTS | fixed | given).values()))

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        run.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in INPUTS[name]])  # type: ignore[attr-defined]
        return run

    def _answers(self, prompts: Prompts, text: tf.Tensor, *values: tf.Tensor) -> Outputs:
        options = valid_options(ContinuingOptions(*values), tf.size(text))
        stop = no_longer("stop", options.stop, MAX_STOP_BYTES, "Shorten it.")
        caps = tf.where(options.max_length > 0, options.max_length, UNSIZED_OUTPUT_IDS)
        message = f"These texts could reach over {MAX_SEARCH_IDS:,} pieces. Send fewer at once."
        fits = tf.reduce_sum(tf.cast(prompts.lengths + caps, tf.int64)) <= MAX_SEARCH_IDS
        lengths = checked(prompts.lengths, fits, message)
        controls = Controls(options.repetition_penalty, options.no_repeat_ngram_size, 0 * caps)

        def batch(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            sampling = Draws.of(options).sampling(rows, text_keys(tf.gather(text, rows)))
            return self._sample(sampling, *gather((prompts, caps, controls, stop), rows))

        empty = tf.fill([0], ""), tf.fill([0], False)
        new, truncated = in_batches(
            batch, empty, lengths=lengths, costs=lengths + caps, budget=_BUDGET
        )
        return {"text": new, "truncated": truncated}

    def _sample(
        self, sampling: Any, prompts: Prompts, caps: tf.Tensor, controls: Controls, stop: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One batch's new texts, and whether the cap has cut each."""
        spellings, has_stop = tf.constant(self._spellings), tf.reduce_any(stop != "")
        sizes, end_ids = tf.strings.length(spellings), tf.constant(self._end_ids or [-1])

        def progress(ids: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return prompts.progress(tf.gather(sizes, tf.maximum(ids, 0)), count)

        def text_of(written: Written) -> tf.Tensor:
            real = tf.sequence_mask(written.lengths, tf.shape(written.ids)[1])
            pieces = tf.where(real, tf.gather(spellings, tf.maximum(written.ids, 0)), "")
            return prompts.new_text(tf.strings.reduce_join(pieces, axis=1))

        def has_stopped(written: Written) -> tf.Tensor:
            def look() -> tf.Tensor:
                return _up_to(stop, texts := text_of(written)) != texts

            return tf.cond(has_stop, look, lambda: tf.zeros_like(written.ended))

        # The pieces that spell the prompt's tail again are neither counted nor controlled.
        def is_done(written: Written) -> tf.Tensor:
            return has_stopped(written) | (progress(written.ids, written.lengths)[1] >= caps)

        def room(ids: tf.Tensor) -> tf.Tensor:
            is_spelled, count = progress(ids, tf.shape(ids)[1])
            return tf.where(is_spelled, tf.maximum(caps - count, 1), MAX_OUTPUT_IDS)

        def control(ids: tf.Tensor, logits: tf.Tensor, count: tf.Tensor, _: Any) -> tf.Tensor:
            is_spelled = progress(ids[:, tf.shape(ids)[1] - count :], count)[0][:, None]
            return tf.where(is_spelled, controls(ids, logits, count, end_ids), logits)

        most = caps + tf.strings.length(prompts.tail)
        size = tf.minimum(tf.reduce_max(most), self.model.max_positions or 2 * MAX_OUTPUT_IDS)
        processors: list[Any] = [
            _Spelled(self.tokenizer, self._spellings, self._end_ids, prompts.after_space, room),
            Prefixes(prompts.tail, self.tokenizer, as_bytes=True),
        ]
        stops = Stops(most, end_ids, size)
        sampler = Sampler(self.model, stops, sampling, control, (), processors, is_done)
        with self.backbone.running() as weights:
            ids = prompts.ids[:, : tf.reduce_max(prompts.lengths)]
            written = sampler.run(None, ids, prompts.lengths, weights)
        texts = checked(text_of(written), written.finite, "The model gave NaN. Check its weights.")
        last = tf.gather(written.ids, written.lengths[:, None] - 1, batch_dims=1)
        truncated = ~(tf.reduce_any(last == end_ids, axis=1) | has_stopped(written))
        return tf.cond(has_stop, lambda: _up_to(stop, texts), lambda: texts), truncated


def _up_to(stops: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
    """Each text as far as its stop, if it has that."""
    lengths = tf.strings.length(texts)
    starts = tf.minimum(tf.range(tf.reduce_max(lengths) + 1), lengths[:, None])
    sizes = tf.broadcast_to(tf.strings.length(stops)[:, None], tf.shape(starts))
    windows = tf.strings.substr(tf.broadcast_to(texts[:, None], tf.shape(starts)), starts, sizes)
    ends = tf.reduce_min(
        tf.where((windows == stops[:, None]) & (sizes > 0), starts, lengths[:, None]), 1
    )
    return tf.strings.substr(texts, 0 * ends, ends)


class _Spelled(WellFormed):
    """As `WellFormed`; and where `new_word`, the first piece may not continue the prompt's word.

    `room` tells, from the ids that each row has written, how many more it may.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        spellings: list[bytes],
        end_ids: list[int],
        new_word: tf.Tensor,
        room: Callable[[tf.Tensor], tf.Tensor],
    ) -> None:
        super().__init__(tokenizer, tf.range(len(spellings)), end_ids)
        continues = [piece[:1] not in (b"", b" ") for piece in spellings]
        self._first = minus_infinity(new_word[:, None, None] & continues)
        self._room = room

    def rule_out(self, step: Hypotheses, state: Nest) -> tf.Tensor:
        first = tf.cond(tf.shape(step.ids)[2] == 1, lambda: self._first, lambda: tf.zeros([1] * 3))
        room = tf.minimum(step.room, self._room(step.ids[:, 0, 1:])[:, None])
        return super().rule_out(step._replace(room=room), state) + first
