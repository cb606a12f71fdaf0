import io
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager

from keras_transformer import plots, runs
from keras_transformer.errors import InputError
from keras_transformer.models import RecurrentSeq2Seq
from keras_transformer.plots import from_run
from tests.helpers import close, normal, softmax, tensor

QUERIES, KEYS = (
    ["$x^2$", r"$\frac$", "<script>"],
    ["</script><img src=x onerror=alert(1)>", "{{maps}}"],
)
WEIGHTS = softmax(normal(2, 4, 3, 2))


def test_each_panel_shows_its_layer_and_head():
    figure = plots.plot_attention(WEIGHTS, QUERIES, KEYS)
    (panel,) = [axes for axes in figure.axes if axes.get_title() == "layer 2, head 3"]
    close(panel.images[0].get_array().data, WEIGHTS[1, 2])
    with pytest.raises(ValueError, match=r"\(2, 4, 3, 2\), but there are 2 query labels"):
        plots.plot_attention(WEIGHTS, KEYS, QUERIES)


def test_labels_stay_text_in_an_svg():
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.plot_attention(WEIGHTS[0, 0], QUERIES, KEYS).savefig(file, format="svg")
    assert {*QUERIES, *KEYS} <= set(ElementTree.fromstring(file.getvalue()).itertext())


def test_korean_and_chinese_get_a_font_or_a_message(monkeypatch):
    def draw():
        plots.plot_attention(np.eye(2), ["나는", "간다"], ["我", "回家"]).savefig(io.BytesIO())

    with monkeypatch.context() as patch:
        patch.setattr(font_manager, "findSystemFonts", list)
        with pytest.warns(UserWarning) as caught:
            draw()
    assert "fonts-noto-cjk" in str(caught[0].message)
    if not any("NotoSansCJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("Noto Sans CJK is not installed")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of each glyph that it lacks
        draw()


def test_history_pairs_each_measure_with_its_validation():
    loss, bleu = plots.plot_history(
        {"epoch": [1, 2], "loss": [3, 2], "val_loss": [4, 3], "val_bleu": [5, 9]}
    ).axes
    assert [list(line.get_ydata()) for line in (*loss.lines, *bleu.lines)] == [
        [3, 2],
        [4, 3],
        [5, 9],
    ]


@pytest.mark.parametrize(
    ("epochs", "frequency", "expected"),
    [(6, None, [3, 6]), (7, None, [3, 6]), (8, 4, [4, 8]), (8, [1, 5, 20], [1, 5])],
)
def test_validation_stands_at_its_own_epochs(epochs, frequency, expected):
    history = {"loss": [1] * epochs, "val_loss": [4, 3]}
    (panel,) = plots.plot_history(history, validation_freq=frequency).axes
    assert list(panel.lines[1].get_xdata()) == expected


def test_validation_whose_epochs_cannot_be_told_is_refused():
    with pytest.raises(ValueError, match="validation_freq"):
        plots.plot_history({"loss": [1] * 8, "val_loss": [4, 3]})


def test_a_models_own_list_of_layers_is_drawn():
    layers = [tensor(layer[None]) for layer in WEIGHTS]
    close(plots.plot_attention(layers, QUERIES, KEYS).axes[6].images[0].get_array(), WEIGHTS[1, 2])
    with pytest.raises(ValueError, match=r"2 examples.*layer\[index\]"):
        plots.plot_attention([WEIGHTS], QUERIES, KEYS)


def test_one_example_is_drawn_with_its_pieces_and_no_padding(tokenizer):
    (a, the), scores = tokenizer.encode("a the")[:2], softmax(normal(2, 1, 4, 5))
    targets, sources = [[2, a, a, a], [2, the, 0, 0]], [[a] * 5, [0, a, the, 3, 0]]
    panel = plots.plot_example(tensor(scores), tokenizer, targets, sources, index=1).axes[0]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["<s>", "the"]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["a", "the", "</s>"]
    close(panel.images[0].get_array().data, scores[1, 0, :2, 1:4])
    with pytest.raises(ValueError, match="key_ids"):
        plots.plot_example(scores, tokenizer, targets)


def test_a_characters_bytes_share_one_label(tokenizer):
    model = RecurrentSeq2Seq(tokenizer.vocabulary_size, hidden_dim=4, embedding_dim=4)
    _, maps = from_run.attention_maps(runs.Run(model, runs.Vocabulary(tokenizer)), "a 🐕🐕")
    assert list(maps) == ["cross"] and maps["cross"].keys == ["a", "🐕", "·🐕", "</s>"]
    assert np.allclose(maps["cross"].weights.sum(-1), 1, atol=1e-5)


def test_a_model_without_attention_says_so(tokenizer):
    model = RecurrentSeq2Seq.from_preset("seq2seq", tokenizer.vocabulary_size)
    with pytest.raises(InputError, match="no attention"):
        from_run.attention_maps(runs.Run(model, runs.Vocabulary(tokenizer)), "dog")


def test_the_page_works_offline_and_its_labels_stay_text(browser, tmp_path):
    maps = {
        "cross": plots.AttentionMap(WEIGHTS, QUERIES, KEYS),
        "encoder": plots.AttentionMap(np.eye(2), KEYS, KEYS),
    }
    path = tmp_path / "page.html"
    path.write_text(plots.attention_page(maps), encoding="utf-8")
    page, events = browser.new_page(), []
    for name in ("request", "dialog", "pageerror"):
        page.on(name, lambda event: events.append(event))
    page.goto(path.as_uri())

    def shown():
        return np.array(
            [float(span.get_attribute("title")) for span in page.locator("#keys span").all()]
        )

    assert page.locator("#queries button").all_inner_texts() == QUERIES
    page.locator("#queries button").first.click()
    close(shown(), WEIGHTS.mean((0, 1))[0], 2e-3)
    page.select_option("#layer", "2"), page.select_option("#head", "3")
    page.locator("#queries button").nth(1).click()
    close(shown(), WEIGHTS[1, 2, 1], 1e-3)
    page.select_option("#kind", "encoder")
    page.locator("#queries button").first.press("Enter")
    close(shown(), [1, 0])
    assert (
        page.locator("#queries button").all_inner_texts() == KEYS
        and not page.locator("img").count()
    )
    assert [event.url for event in events] == [path.as_uri()]
