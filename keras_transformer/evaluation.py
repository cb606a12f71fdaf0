"""Scores of translations against references."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import sacrebleu
from sacrebleu.significance import PairedTest

from keras_transformer.data.languages import from_code
from keras_transformer.errors import InputError

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Kana, Thai and Lao, Tibetan, Burmese, and Khmer.
_OTHER_UNSPACED = "\u3040-\u30ff\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
# sacreBLEU's own choices for Japanese and Korean need MeCab and a dictionary. `tokenize` can ask.
_TOKENIZATIONS = {
    **dict.fromkeys(("zh", "cmn", "yue", "wuu", "lzh"), "zh"),
    **dict.fromkeys(("ja", "th", "lo", "bo", "dz", "my", "km"), "char"),
}
_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_RESAMPLED_LINES = 10**7  # sacreBLEU holds them all at once, at 72 bytes each


def corpus_scores(
    translations: Sequence[str], references: Sequence[str], tokenize: str | None = None
) -> dict[str, Any]:
    """Cased sacreBLEU and chrF, each from 0 to 100, and the BLEU signature to cite beside them."""
    translations, references = _composed(translations), _composed(references)
    bleu = _bleu(references, tokenize)
    return {
        "bleu": bleu.corpus_score(translations, [references]).score,
        "chrf": sacrebleu.CHRF().corpus_score(translations, [references]).score,
        "signature": str(bleu.get_signature()),
    }


def compare(
    systems: Sequence[Sequence[str]], references: Sequence[str], tokenize: str | None = None
) -> list[dict[str, Any]]:
    """`corpus_scores` for each system's translations, with a paired bootstrap (Koehn 2004).

    `bleu_ci` is half the width of the 95% confidence interval. `bleu_p`, which the first system
    lacks, is the p-value of the difference from the first. There are the same for `chrf`.
    """
    systems, references = list(map(_composed, systems)), _composed(references)
    metrics = {"bleu": _bleu(references, tokenize), "chrf": sacrebleu.CHRF(references=[references])}
    resamples = max(min(_RESAMPLES, _RESAMPLED_LINES // len(references)), _FEWEST_RESAMPLES)
    named = [(str(index), texts) for index, texts in enumerate(systems)]
    signatures, results = PairedTest(named, metrics, None, "bs", resamples)()

    rows: list[dict[str, Any]] = [{} for _ in systems]
    for name, key in zip(metrics, signatures, strict=True):
        first: Any = results[key][0]
        result: Any
        for row, result in zip(rows, results[key], strict=True):
            row |= {name: float(result.score), f"{name}_ci": float(result.ci)}
            if result is not first:  # sacreBLEU would call a difference of 0 significant
                row[f"{name}_p"] = 1.0 if result.score == first.score else float(result.p_value)
    return [row | {"signature": str(metrics["bleu"].get_signature())} for row in rows]


def choose_tokenization(references: Sequence[str], language: str | None = None) -> str:
    """sacreBLEU's default splits at spaces, so it would score an unspaced script near 0."""
    if known := language and from_code(language):
        return _TOKENIZATIONS.get(known.code, "13a")
    text, unspaced = " ".join(references), re.compile(f"[{_HAN}{_OTHER_UNSPACED}]")
    han, other = (len(re.findall(f"[{script}]", text)) for script in (_HAN, _OTHER_UNSPACED))
    # Names and code in Latin letters can outweigh the script's own, so those count by the word.
    words = len(re.findall(r"[^\W\d_]+", unspaced.sub(" ", text)))
    if 2 * (han + other) <= words:
        return "13a"
    return "zh" if han > 20 * other else "char"


def check_tokenization(name: str) -> None:
    """Refuse a tokeniser that sacreBLEU lacks, or whose packages are not installed."""
    if name not in sacrebleu.BLEU.TOKENIZERS:
        names = ", ".join(sacrebleu.BLEU.TOKENIZERS)
        raise InputError(f"--tokenize is {name!r}, but must be one of {names}.")
    try:
        sacrebleu.BLEU(tokenize=name)
    except (RuntimeError, ImportError) as error:
        raise InputError(f"--tokenize {name}: {' '.join(str(error).split())}") from error


def _bleu(references: list[str], tokenize: str | None) -> sacrebleu.BLEU:
    if not any(map(str.strip, references)):
        raise InputError("There is nothing to score: the references are empty.")
    tokenize = tokenize or choose_tokenization(references)
    return sacrebleu.BLEU(force=True, tokenize=tokenize, references=[references])


def _composed(texts: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts]
