import unicodedata

import pytest

from keras_transformer.evaluation import corpus_scores


def test_references_in_decomposed_form_score_the_same():
    text = "나는 오늘 집에 간다 über Äpfel"
    scores = corpus_scores([text], [unicodedata.normalize("NFD", text)])
    assert scores["bleu"] == pytest.approx(100) and "tok:13a" in scores["signature"]


@pytest.mark.parametrize(
    ("reference", "tokenization"),
    [("我今天晚上想早点回家", "zh"), ("今日は早く家に帰ります", "char"), ("วันนี้ฉันกลับบ้าน", "char")],
)
def test_a_near_miss_in_an_unspaced_script_scores_high(reference, tokenization):
    scores = corpus_scores([reference[:-1]], [reference])
    assert scores["bleu"] > 80 and f"tok:{tokenization}" in scores["signature"]
