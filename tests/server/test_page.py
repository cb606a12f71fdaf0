"""The server's page in Chromium, on the trained demo model."""

import shutil
import socket
import subprocess

import pytest
from playwright.sync_api import expect

from keras_transformer.server.access import Keys
from tests.helpers import SHIPPED
from tests.server.conftest import PHONE, eventually, serving, submit

pytestmark = pytest.mark.slow


def origins(page, count):
    """For each word of the translation, the index of the source word that lights up with it."""
    expect(page.locator("#target-words button")).to_have_count(count)
    found = []
    for word in page.locator("#target-words button").all():
        word.focus()
        lit = page.locator("#source-words button").evaluate_all("x => x.map(b => b.className)")
        found.append(lit.index("linked"))
    return found


def test_paragraphs_keep_their_layout_and_each_sentence_can_be_chosen(page, client, unseen):
    page.goto(str(client.base_url))
    layout = "🐕\n{}\n\n\t{}\n"
    submit(page, layout.format(unseen[0].source, unseen[1].source))
    expect(page.locator(".sentence")).to_have_text([unseen[0].target, unseen[1].target])
    page.locator(".sentence").nth(1).press("Enter")
    expect(page.locator("#source-words button")).to_have_text(unseen[1].source.split())
    expect(page.locator("#alternatives button").first).to_have_text(unseen[1].target)
    other = page.locator("#alternatives button").nth(1)
    other.press("Enter")
    expect(page.locator("#target-words span")).to_have_text(other.inner_text().split())
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == layout.format(unseen[0].target, other.inner_text())

    page.click("#example")
    expect(page.locator(".sentence")).to_have_count(3)
    markup = "dog <img src=x onerror=alert(1)> cat"
    submit(page, markup)
    expect(page.locator("#source-words button")).to_have_text(markup.split())
    assert not page.locator("img").count()


def test_an_old_alternative_does_not_lose_a_pending_translation(page, client, unseen):
    page.goto(str(client.base_url))
    submit(page, unseen[0].source)
    expect(page.locator("#alternatives button")).to_have_count(4)
    held = []
    page.route("**/sentences", lambda route: held.append(route))
    submit(page, unseen[1].source)
    page.locator("#alternatives button").nth(1).click()
    expect(page.locator("#status")).to_have_text("Translating…")
    held[0].continue_()
    expect(page.locator("#translation")).to_have_text(unseen[1].target)
    expect(page.locator("#status")).to_be_empty()


def test_on_a_phone_all_is_seen_and_links_hold_for_odd_spaces_and_large_text(
    page, client, translator, unseen
):
    words = " ".join(example.source for example in unseen[:3]).split()[:14]
    text = f"{words[0]}\ufeff{words[1]}\x85{words[2]}\xa0{' '.join(words[3:])}"
    page.goto(str(client.base_url))
    submit(page, text)
    expect(page.locator(".sentence")).to_have_count(2)  # U+0085 is a line break
    for sentence, source in zip(page.locator(".sentence").all(), text.split("\x85"), strict=True):
        sentence.click()
        expected = [origin for origin, _ in translator.align([source], [sentence.inner_text()])[0]]
        expect(page.locator("#source-words button")).to_have_count(len(source.split()))
        assert origins(page, len(expected)) == expected
    for size in ("16px", "32px"):
        page.evaluate("size => document.documentElement.style.fontSize = size", size)
        assert origins(page, len(expected)) == expected
        eventually(lambda: page.locator("#text").evaluate("x => x.scrollHeight <= x.offsetHeight"))
        boxes = [word.bounding_box() for word in page.locator(".words button").all()]
        assert all(0 <= box["x"] <= PHONE - box["width"] for box in boxes)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE


def test_blank_and_long_texts_get_words_for_a_reader(page, client):
    page.goto(str(client.base_url))
    for text, words in {" \n": "Type or paste", "42": "no words", "a " * 20_000: "2 parts"}.items():
        submit(page, text)
        expect(page.locator("#status")).to_contain_text(words)
    submit(page, "the dog " * 625)
    expect(page.locator("#translation")).to_contain_text("hundo")
    expect(page.locator("#alignment-hint")).not_to_have_text("Looking…")
    assert not any(word in page.inner_text("main") for word in ("`", "pieces"))


def test_a_server_that_hangs_or_is_down_gets_plain_words(page, echo_server):
    model, client, server = echo_server()
    page.clock.install()
    page.goto(str(client.base_url))
    submit(page, "slow")
    eventually(lambda: model.batches)
    page.clock.fast_forward(31_000)
    expect(page.locator("#status")).to_contain_text("did not answer in 30 seconds. Try again")
    server.should_exit = True
    eventually(lambda: not server.servers[0].is_serving() and not server.server_state.connections)
    submit(page, "dog")
    expect(page.locator("#status")).to_contain_text("cannot be reached. Check that it is running")


def test_the_links_are_those_of_the_text_that_the_model_read(page):
    def origin_of(word):
        return page.locator("#target-words button").filter(has_text=word).locator("small")

    with serving(SHIPPED) as (_, client):
        page.goto(str(client.base_url))
        submit(page, "A DOG RUNS ON THE BEACH.")
        expect(origin_of("HUND")).to_have_text("DOG")
        submit(page, 'A 🎉 <a href="x y">cat</a> sees a man’s red ball.')
        expect(origin_of("Katze")).to_contain_text("cat")
        expect(origin_of("Ball")).to_have_text("ball.")
        submit(page, "Привет, мир.")
        expect(page.locator("#alignment-hint")).to_have_text("This sentence was copied as it is.")
        assert not page.locator("#target-words small").count()


def many(count):
    return " ".join(f"The brown dog with the number {i} runs on the beach." for i in range(count))


@pytest.mark.parametrize(("width", "count"), [(PHONE, 10), (1280, 40)])
def test_with_many_sentences_a_message_and_the_alternatives_are_in_view(page, client, width, count):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(str(client.base_url))
    submit(page, many(count))
    expect(page.locator(".sentence")).to_have_count(count)
    page.locator(".sentence").first.click()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".sentence").nth(1)).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".sentence").nth(1)).to_be_in_viewport()
    expect(page.locator("#alternatives button").first).to_be_in_viewport(ratio=1)
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.locator("#alternatives button").first).to_be_focused()
    page.keyboard.press("Escape")
    page.route("**/sentences", lambda route: route.abort())
    page.click("#go")
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)


def test_the_translation_and_its_picks_outlast_a_failure_and_an_edit(page, client, unseen):
    page.goto(str(client.base_url))
    submit(page, first := f"{unseen[0].source}\n")
    picked = (other := page.locator("#alternatives button").nth(1)).inner_text()
    other.click()
    page.route("**/sentences", lambda route: route.abort(), times=1)
    page.click("#go")
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    expect(page.locator(".sentence")).to_have_text([picked])
    expect(page.locator("#stale")).to_be_hidden()
    page.fill("#text", first + unseen[1].source)
    expect(page.locator("#stale")).to_be_in_viewport()
    page.click("#go")
    expect(page.locator(".sentence")).to_have_text([picked, unseen[1].target])
    expect(page.locator("#stale")).to_be_hidden()


def test_the_boxes_shrink_again_and_typing_does_not_move_the_page(page, echo_server):
    def heights():
        return [page.locator(box).bounding_box()["height"] for box in ("#text", "#translation")]

    page.goto(str(echo_server()[1].base_url))
    empty = heights()
    for count in (40, 1):
        submit(page, many(count))
        expect(page.locator(".sentence")).to_have_count(count)
    assert heights() == empty
    page.fill("#text", many(100))
    page.evaluate("scrollTo(0, 1500)")
    page.mouse.click(150, 350)
    page.keyboard.type("small ")
    assert "small" in page.input_value("#text") and page.evaluate("scrollY") == 1500


NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path t; proxy_temp_path t;
    fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{
        listen 127.0.0.1:{port};
        location /mt/ {{ proxy_pass {upstream}/; proxy_set_header Host $http_host; }}
    }}
}}
"""


def test_behind_nginx_it_works_and_a_502_gets_plain_words(page, echo_server, tmp_path):
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed")
    _, client, server = echo_server()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "conf").write_text(NGINX.format(port=port, upstream=client.base_url))
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "conf", "-e", "log"]) as proxy:
        try:
            eventually((tmp_path / "nginx.pid").exists)
            page.goto(f"http://127.0.0.1:{port}/mt/")
            submit(page, "a dog")
            expect(page.locator("#translation")).to_have_text("A DOG")
            server.should_exit = True
            eventually(lambda: not server.servers[0].is_serving())
            submit(page, "a cat")
            expect(page.locator("#status")).to_contain_text("(status 502). Try again")
        finally:
            proxy.terminate()


def test_it_asks_for_the_key(page, echo_server, tmp_path):
    (tmp_path / "keys").write_text("open-sesame\n")
    page.goto(str(echo_server(keys=Keys(tmp_path / "keys"))[1].base_url))
    expect(page.locator("#key")).to_be_visible()
    submit(page, "a dog")
    expect(page.locator("#key")).to_be_focused()
    page.keyboard.type("sésame\n")
    expect(page.locator("#status")).to_contain_text("not accepted")
    page.fill("#key", " open-sesame "), page.press("#key", "Enter")
    expect(page.locator("#translation")).to_have_text("A DOG")
