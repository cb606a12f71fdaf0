import unicodedata

import pytest
import sacrebleu

from keras_transformer.evaluation import choose_tokenization, compare, corpus_scores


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


def test_chinese_among_latin_names_scores_100_against_itself():
    texts = ["请在Windows上安装Python。", "打开Microsoft Outlook。", "用JavaScript写代码。"]
    assert corpus_scores(texts, texts)["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(("language", "name"), [("zh-Hant", "zh"), ("JA", "char"), ("de", "13a")])
def test_a_known_language_decides_the_tokenisation(language, name):
    assert choose_tokenization(["OK", "東京"], language) == name


def test_intervals_are_sacrebleus_and_a_chance_difference_is_not_significant(unseen):
    references = [example.target for example in unseen]
    even, odd = (
        [text if index % 2 == kept else "x " + text[5:] for index, text in enumerate(references)]
        for kept in (0, 1)
    )
    first, other, perfect = compare([even, odd, references], references)
    expected = sacrebleu.BLEU().corpus_score(even, [references], n_bootstrap=1000)
    assert f"± {first['bleu_ci']:.2f}" in expected.format() and first["bleu"] == expected.score
    assert other["bleu_p"] > 0.05 > perfect["bleu_p"] and "bleu_p" not in first
