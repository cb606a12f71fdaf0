"""Scores of translations against references."""

from collections.abc import Sequence
from typing import Any

import sacrebleu

from keras_transformer.errors import InputError


def corpus_scores(translations: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """Cased sacreBLEU and chrF, each from 0 to 100, and the BLEU signature to cite beside them."""
    if not any(reference.strip() for reference in references):
        raise InputError("There is nothing to score: the references are empty.")
    bleu = sacrebleu.BLEU(force=True)
    return {
        "bleu": bleu.corpus_score(translations, [references]).score,
        "chrf": sacrebleu.CHRF().corpus_score(translations, [references]).score,
        "signature": str(bleu.get_signature()),
    }
