"""How good the weights are, on pairs that training does not see."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.callbacks import BLEU
from keras_transformer.data.batches import Batches
from keras_transformer.data.shards import Pair, Shards
from keras_transformer.errors import InputError
from keras_transformer.exporting.signatures import MAX_INPUT_IDS
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity, TokenAccuracy
from keras_transformer.models.translation import TranslationModel
from keras_transformer.runs import Vocabulary
from keras_transformer.runs.settings import Recipe
from keras_transformer.support.progress import notice
from keras_transformer.tokenizers.metadata import treatment
from keras_transformer.tokenizers.tokenizer import Tokenizer
from keras_transformer.training.devices import micro_batch_tokens
from keras_transformer.training.preparation import longest_pair


class Validation:
    """Scores `model`, a float32 copy on one device."""

    def __init__(
        self, model: TranslationModel, vocabulary: Vocabulary, pairs: Sequence[Pair], recipe: Recipe
    ) -> None:
        self.model, tokenizers = model, vocabulary.tokenizers
        scored = _translatable(pairs[: recipe.max_validation_pairs], model, vocabulary.tokenizer)
        self._bleu = BLEU(scored, vocabulary.tokenizer, vocabulary.target_tokenizer)
        self._bleu.set_model(model)
        max_length = longest_pair(recipe, model)
        shards = Shards(pairs, tokenizers, packed=model.takes_packed_batches, max_length=max_length)
        if not shards.pairs:
            raise InputError(f"Every validation pair is over `max_length` ({max_length}).")
        if shards.too_long:
            notice(f"The validation loss leaves out {shards.too_long:,} pairs over `max_length`.")
        batches = Batches(
            shards, min(recipe.batch_tokens, micro_batch_tokens(recipe), 1024), seed=0
        )
        self._dataset = batches.as_dataset(itertools.repeat(0), range(len(batches)))
        self._loss, self._mean_loss = (
            LabelSmoothingLoss(recipe.label_smoothing, model.pad_id),
            keras.metrics.Mean(name="loss"),
        )
        self._metrics = (
            Perplexity(ignore_class=model.pad_id),
            TokenAccuracy(ignore_class=model.pad_id),
        )
        # Without XLA: compiling would take longer than these few batches do.
        self._step = tf.function(
            self._measure, input_signature=self._dataset.element_spec, autograph=False
        )

    def __call__(self) -> tuple[dict[str, float], Pair]:
        """The scores, and one source with its translation."""
        metrics = self._mean_loss, *self._metrics
        for metric in metrics:
            metric.reset_state()
        for inputs, labels in self._dataset:
            self._step(inputs, labels)
        scores = {f"val_{metric.name}": float(metric.result()) for metric in metrics}
        scores["val_bleu"] = self._bleu.score()
        return scores, (self._bleu.pairs[0][0], self._bleu.translations[0])

    def _measure(self, inputs: Any, labels: tf.Tensor) -> None:
        logits = self.model(inputs)
        tokens = tf.math.count_nonzero(labels != self.model.pad_id)
        self._mean_loss.update_state(self._loss(labels, logits), tokens)
        for metric in self._metrics:
            metric.update_state(labels, logits)


def _translatable(
    pairs: Sequence[Pair], model: TranslationModel, tokenizer: Tokenizer
) -> Sequence[Pair]:
    """Only prose is split to fit the model. Any other text that is too long would be refused."""
    if treatment(tokenizer) == "prose":
        return pairs
    limit = min(MAX_INPUT_IDS, model.max_positions or MAX_INPUT_IDS)
    sources = tokenizer.encode_lazily((source for source, _ in pairs), source=True)
    kept = [pair for pair, ids in zip(pairs, sources, strict=True) if len(ids) <= limit]
    if left_out := len(pairs) - len(kept):
        notice(f"The validation BLEU leaves out {left_out:,} sources of over {limit} pieces.")
    return kept or pairs
