"""Scores of translations against references."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import sacrebleu

from keras_transformer.errors import InputError

_HAN = "\u3400-\u9fff"
# Kana, Thai and Lao, Burmese, and Khmer.
_OTHER_UNSPACED = "\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"


def corpus_scores(translations: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """Cased sacreBLEU and chrF, each from 0 to 100, and the BLEU signature to cite beside them."""
    if not any(reference.strip() for reference in references):
        raise InputError("There is nothing to score: the references are empty.")
    translations, references = (
        [unicodedata.normalize("NFC", text) for text in texts]
        for texts in (translations, references)
    )
    bleu = sacrebleu.BLEU(force=True, tokenize=_tokenization("".join(references)))
    return {
        "bleu": bleu.corpus_score(translations, [references]).score,
        "chrf": sacrebleu.CHRF().corpus_score(translations, [references]).score,
        "signature": str(bleu.get_signature()),
    }


def _tokenization(text: str) -> str:
    """sacreBLEU's default splits at spaces, so it would score an unspaced script near 0."""
    han, other = (len(re.findall(f"[{script}]", text)) for script in (_HAN, _OTHER_UNSPACED))
    if 2 * (han + other) < len(text):
        return "13a"
    return "zh" if han > 20 * other else "char"
