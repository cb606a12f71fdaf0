"""Callbacks for your own `fit`."""

from collections.abc import Iterable
from typing import Any

import keras

from keras_transformer.data.shards import Pair, each_pair
from keras_transformer.errors import InputError
from keras_transformer.evaluation import choose_tokenization, corpus_scores
from keras_transformer.generation.options import SearchOptions
from keras_transformer.tokenizers.tokenizer import Tokenizer
from keras_transformer.translation.translator import Translator

__all__ = ["BLEU"]


class BLEU(keras.callbacks.Callback):
    """After each epoch, translates `pairs` as the model's export would, and logs `val_bleu`.

    List it before any callback that monitors `val_bleu`, and give that one `mode="max"`.

    Args:
        pairs: `(source, reference)` strings.
        tokenizer, target_tokenizer, prose: As in `export`.
        beam_size, length_penalty: As in `Translator.translate`.

    Attributes:
        translations: The last epoch's.
    """

    def __init__(
        self,
        pairs: Iterable[Pair],
        tokenizer: Tokenizer,
        target_tokenizer: Tokenizer | None = None,
        prose: bool | None = None,
        *,
        beam_size: int = SearchOptions.beam_size,
        length_penalty: float = SearchOptions.length_penalty,
    ) -> None:
        super().__init__()
        self.pairs = list(each_pair(pairs))
        if not any(reference.strip() for _, reference in self.pairs):
            raise InputError("There is nothing to score: `pairs` has no references.")
        self.translations: list[str] = []
        self._text_handling = tokenizer, target_tokenizer, prose
        self._search: dict[str, Any] = {"beam_size": beam_size, "length_penalty": length_penalty}
        self._translator: Translator | None = None

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._translator = None

    def on_train_begin(self, logs: Any = None) -> None:
        # A wrong tokenizer or option, or too long a text, is then refused before the first epoch.
        if self.model.built:
            self._translate([max((source for source, _ in self.pairs), key=len)])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["val_bleu"] = self.score()

    def score(self) -> float:
        """Cased sacreBLEU, from 0 to 100, with the model's weights as they are now."""
        sources, references = zip(*self.pairs, strict=True)
        self.translations = self._translate(sources)
        tokenize = choose_tokenization(references, self._text_handling[0].metadata.target_language)
        return float(corpus_scores(self.translations, references, tokenize)["bleu"])

    def _translate(self, sources: Iterable[str]) -> list[str]:
        if self._translator is None:
            self._translator = Translator.from_model(self.model, *self._text_handling)
        return [result.text for result in self._translator.stream(sources, **self._search)]
