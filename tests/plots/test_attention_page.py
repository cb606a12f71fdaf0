"""The attention page in Chromium, for the trained demo model, which has two layers."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from keras_transformer import Translator, plots, runs
from keras_transformer.plots import from_run
from tests.helpers import SHIPPED, cli, close

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def maps(demo_run, unseen):
    return from_run.attention_maps(runs.RunFolder(demo_run).load(), unseen[0].source)[1]


@pytest.fixture
def page(browser, maps, tmp_path):
    (tmp_path / "page.html").write_text(plots.attention_page(maps), encoding="utf-8")
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.goto((tmp_path / "page.html").as_uri())
    return page


def shown(page):
    return np.array(page.locator("#keys > span").evaluate_all("x => x.map(s => +s.title)"))


def test_at_first_sight_it_shows_both_texts_explains_its_marks_and_has_a_dark_word(page, unseen):
    expect(page.locator("#texts dd")).to_have_text([unseen[0].source, unseen[0].target])
    expect(page.locator("#marks")).to_contain_text("</s> marks the end")
    word = page.locator("#queries [aria-pressed=true]").inner_text()
    assert word == max(unseen[0].target.split(), key=len)
    expect(page.locator("#keys-title")).to_contain_text(word)
    darkest = page.locator("#keys > span").nth(int(shown(page).argmax()))
    expect(darkest).to_have_css("background-color", re.compile(r"^rgb\("))  # fully opaque
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_chosen_word_stays_on_the_way_to_the_pickers(page, maps):
    words = page.locator("#queries button")
    words.nth(1).click()
    words.last.hover(), page.locator("tbody tr").last.hover()
    for _ in range(words.count()):
        page.keyboard.press("Tab")
    page.select_option("#layer", "2"), page.select_option("#head", "3")
    close(shown(page), maps["cross"].weights[1, 2, 1], 1e-3)


def test_after_back_the_pickers_and_the_picture_agree(page, maps):
    page.select_option("#kind", "encoder"), page.select_option("#layer", "2")
    page.goto("about:blank"), page.go_back()
    page.locator("#queries button").first.click()
    weights, layer = maps[page.input_value("#kind")].weights, page.input_value("#layer")
    weights = weights if layer == "mean" else weights[int(layer) - 1][None]
    close(shown(page), weights.mean((0, 1))[0], 2e-3)


def test_plot_shows_the_translation_that_translate_gives(browser, tmp_path):
    text = "A DOG RUNS ON THE BEACH. A <b>cat</b> sleeps. Two men are fishing."
    cli("plot", SHIPPED, text, "--out", tmp_path / "page.html")
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("#texts dd")).to_have_text(
        [text, *Translator.load(SHIPPED).translate([text])]
    )
    assert {"Hund", "Katze", "Männer"} <= set(page.locator("#queries button").all_inner_texts())
    assert "dog" in page.inner_text("#keys") and "<b>" not in page.inner_text("#keys")


def test_with_26_words_on_a_phone_the_labels_and_the_pickers_stay_in_view(browser, tmp_path):
    words = [f"word{i}" for i in range(26)]
    maps = {"cross": plots.AttentionMap(np.ones((2, 2, 1, 1)) * np.eye(26), words, words)}
    (tmp_path / "page.html").write_text(plots.attention_page(maps), encoding="utf-8")
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.goto((tmp_path / "page.html").as_uri())
    page.locator("tbody tr").last.locator("td").last.click()
    assert page.locator("#grid").evaluate("grid => grid.scrollLeft") > 100
    expect(page.locator("#keys-title")).to_contain_text("word25")
    for part in (page.locator("tbody th").last, page.locator("#layer")):
        expect(part).to_be_in_viewport(ratio=0.9)
