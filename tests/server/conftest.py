import contextlib
import re
import shutil
import subprocess
import sys
import threading
import time

import httpx
import numpy as np
import pytest

from keras_transformer.exporting.signatures import INPUTS
from keras_transformer.server import app, running
from keras_transformer.server.versions import Version
from keras_transformer.translation.batches import cost
from keras_transformer.translation.plans import Plan
from keras_transformer.translation.runner import Runner
from tests.helpers import COMMAND

MODEL = "/v1/models/translator"
PREDICT = f"{MODEL}:predict"
PHONE = 360


def metric(client, name):
    lines = client.get("/metrics").text.splitlines()
    return float(next((line.split()[1] for line in lines if line.startswith(f"{name} ")), 0))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def answer(text):
    return {"translation": text.upper().encode(), "truncated": np.False_}


class Echo:
    """In place of a model: it shouts. A text with "slow" in it waits until `released` is set."""

    prose, cost, batch_key = True, staticmethod(cost), Runner.batch_key

    def __init__(self):
        self.released, self.batches = threading.Event(), []

    def plan(self, signature, rows):
        return Plan(rows)

    def run_batch(self, signature, rows):
        texts = [row.get("text", "") for row in rows]
        self.batches.append(texts)
        if any("slow" in text for text in texts):
            assert self.released.wait(30)
        if any("crash" in text for text in texts):
            raise RuntimeError(f"Cannot do {texts}")
        return [answer(text) for text in texts]


@pytest.fixture
def echo_server(monkeypatch):
    """Starts the real routes round an `Echo`. Returns that, a client and the server."""
    echo = Echo()

    class OneVersion:
        def __init__(self, path):
            self.current = Version(path, 1, "translator", echo, dict.fromkeys(INPUTS))

        async def watch(self):
            pass

    def start(**options):
        listener = stack.enter_context(running.bound("127.0.0.1", 0, loopback_only=True))
        listener.listen()
        server = running.make_server(app.make_app(None, **options), shutdown_timeout=2)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return echo, stack.enter_context(httpx.Client(base_url=url, trust_env=False)), server

    monkeypatch.setattr(app, "Versions", OneVersion)
    with contextlib.ExitStack() as stack:
        yield start
        echo.released.set()


@contextlib.contextmanager
def serving(model, *flags):
    """The real command on a free loopback port. Yields its process and a client."""
    with subprocess.Popen(
        [*COMMAND, "serve", model, "--port", "0", *flags], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            first_line = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", first_line)
            assert url, first_line
            with httpx.Client(base_url=url[0], timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


@pytest.fixture(scope="package")
def client(demo_run, tmp_path_factory):
    versions = tmp_path_factory.mktemp("versions")
    shutil.copytree(demo_run / "saved_model" / "1", versions / "7")
    with serving(versions) as (_, client):
        yield client


def find_no_server_error(client, folder, examples):
    """By schemathesis, on a server of version 7."""
    parameters = '[parameters]\n"path.name" = "translator"\n"path.version" = "7"\n'
    (folder / "schemathesis.toml").write_text(parameters)
    url = str(client.base_url.join("/openapi.json"))
    flags = f"--checks not_a_server_error --max-examples {examples} --seed 1"
    flags += " --phases coverage,fuzzing --request-timeout 120"  # for 1,024 alignments
    before = metric(client, "batch_texts_count")
    command = [sys.executable, "-m", "schemathesis.cli", "run", url, *flags.split()]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-1000:]
    assert metric(client, "batch_texts_count") > before + examples // 2  # it reached the model


@pytest.fixture
def page(browser):
    """At a phone's width. No test may raise an error in it, open a dialog, or leave the server."""
    from playwright.sync_api import expect  # the oldest releases are tested without it

    expect.set_options(timeout=30_000)
    permissions = ["clipboard-read", "clipboard-write"]
    page = browser.new_page(viewport={"width": PHONE, "height": 700}, permissions=permissions)
    faults, urls = [], []
    page.on("request", lambda request: urls.append(request.url))
    for name in ("dialog", "pageerror"):
        page.on(name, lambda event: faults.append(event))
    yield page
    assert not faults and all(url.startswith(urls[0]) for url in urls)


def submit(page, text):
    page.fill("#text", text)
    page.press("#text", "Control+Enter")
