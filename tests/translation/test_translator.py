import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer import Translator, runs
from keras_transformer.errors import InputError
from keras_transformer.translation.batches import run_batches
from tests.helpers import close, softmax


@pytest.fixture(scope="module")
def sources(unseen):
    return [example.source for example in unseen]


@pytest.mark.parametrize("options", [{}, {"beam_size": 1}, {"shortlist": True}], ids=str)
def test_the_demo_model_gets_unseen_sentences_right(translator, unseen, sources, options):
    translations = translator.translate(sources, **options)
    assert (
        np.mean(
            [text == example.target for text, example in zip(translations, unseen, strict=True)]
        )
        >= 0.95
    )


def test_the_batch_changes_nothing(translator, sources):
    texts = [*sources[:5], "dog", "an utterly strange sentence"]
    together = translator.translate(texts)
    assert translator.translate(texts, batch_size=1) == together
    assert translator.translate(texts[::-1], batch_size=3) == together[::-1]


def test_long_texts_and_wide_beams_go_in_smaller_batches():
    def sizes(**row):
        def graph(text, **_):
            return {"size": [len(text)] * len(text)}

        rows = [{"text": "a", "n": 4} | row] * 64
        return {x["size"] for x in run_batches({"alternatives": graph}, "alternatives", rows, 32)}

    assert sizes() == {32}
    assert sizes(text="a" * 560) == sizes(text="a" * 140, n=16) == {16}
    assert sizes(n=32, max_length=2048) == {1}


def test_blank_stays_blank_and_a_cut_is_reported(translator, unseen):
    lines = translator.translate([unseen[0].source, " \xa0", unseen[1].source])
    assert lines == [unseen[0].target, " \xa0", unseen[1].target]
    with pytest.warns(UserWarning, match="cut"):
        assert unseen[0].target.startswith(
            translator.translate([unseen[0].source], max_length=2, beam_size=1)[0]
        )
    assert translator.translate([]) == []


def test_a_prefix_that_ends_mid_word_is_completed(translator, unseen):
    target = unseen[0].target
    prefixes = [target[:end] for end in range(len(target) + 1)]
    assert set(translator.translate([unseen[0].source] * len(prefixes), prefixes=prefixes)) == {
        target
    }


@pytest.mark.filterwarnings("ignore:.*were cut")
@settings(max_examples=15)
@given(st.lists(st.text("ahund집🐕", min_size=1, max_size=5), min_size=1, max_size=3).map(" ".join))
def test_a_translation_starts_with_any_prefix(translator, unseen, prefix):
    forced, free = translator.translate(
        [unseen[0].source] * 2, prefixes=[prefix, ""], shortlist=True
    )
    assert forced.startswith(prefix) and free == unseen[0].target


def test_alternatives_differ_and_start_with_the_translation(translator, sources):
    for found, best in zip(
        translator.alternatives(sources[:20], n=4), translator.translate(sources[:20]), strict=True
    ):
        assert found[0].text == best and len({result.text for result in found}) == len(found) == 4
        assert [result.score for result in found] == sorted(
            (result.score for result in found), reverse=True
        )
    assert [len(found) for found in translator.alternatives([sources[0], ""], n=9)] == [9, 1]


def test_score_is_the_teacher_forced_log_probability(translator, demo_run, unseen):
    model, (tokenizer, *_) = runs.RunFolder(demo_run).load()
    pairs = [unseen[0][:2], (unseen[1].source, unseen[2].target), ("dog", "")]
    expected = []
    for source, labels in map(tokenizer.encode, pairs):
        logits = model((np.array([source]), np.array([[2, *labels[:-1]]]))).numpy()[0]
        expected.append(np.log(softmax(logits.astype(float)))[range(len(labels)), labels].sum())
    close(np.array(translator.score(*zip(*pairs, strict=True))), np.array(expected), 1e-4)


def test_alignments_follow_the_reordering(translator, unseen, sources):
    found = translator.align(sources, [example.target for example in unseen])
    right = [
        link in links
        for links, example in zip(found, unseen, strict=True)
        for link in example.alignment
    ]
    assert np.mean(right) >= 0.9


def test_alignments_count_words_as_python_does(translator):
    (links,) = translator.align(["  🐕\xa0dog "], ["la\u3000hundo\u2009vidas"])
    assert links == [(1, 0), (1, 1), (1, 2)]
    assert translator.align(["", "dog"], ["hundo", ""]) == [[], []]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.translate("a dog"), "one string"),
        (lambda t: t.translate(["a", None]), "index 1"),
        (lambda t: t.translate(["\ud800"]), "index 0 is not valid UTF-8"),
        (lambda t: t.translate(["a"], beam_size=0), "`beam_size` must be from 1 to 64"),
        (lambda t: t.translate(["a"], beam_size=2**32 + 4), "`beam_size` must be from 1 to 64"),
        (lambda t: t.translate(["a"], length_penalty=float("nan")), "`length_penalty`"),
        (lambda t: t.translate(["a"], max_length=10**6), "`max_length`"),
        (lambda t: t.translate(["a"], prefixes=["a", "b"]), "1 for `text` and 2 for `prefix`"),
        (
            lambda t: t.translate(["a"] * 17, beam_size=64, max_length=2048, batch_size=10**4),
            "Send fewer texts",
        ),
        (lambda t: t.translate(["a " * 2**20]), "over the limit of 1,048,576"),
        (lambda t: t.alternatives(["a"], n=10**6), "`n` must be"),
        (lambda t: t.score(["a"], ["dog " * 600]), "`target` is over the limit of 512"),
    ],
)
def test_bad_input_is_refused_by_name(translator, call, message):
    with pytest.raises(InputError, match=message):
        call(translator)


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a model"):
        Translator.load(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(b"half a file")
    with pytest.raises(InputError, match="damaged"):
        Translator.load(tmp_path)
