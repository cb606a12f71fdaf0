"""Clients that hang up or stall, failures, and shutting down."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from keras_transformer.server import clients
from tests.server.conftest import PREDICT, eventually, metric


def connect(client, data=b""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    connection.sendall(data)
    return connection


def posted(texts):
    body = json.dumps({"instances": texts})
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def test_work_for_a_client_that_has_gone_is_dropped(echo_server):
    model, client, _ = echo_server(batch_size=8)
    with connect(client, posted(["slow"] * 1024)):
        eventually(lambda: metric(client, "queued_texts") and model.batches)
    eventually(lambda: metric(client, 'predict_requests_total{status="499"}') == 1)
    assert metric(client, "queued_texts") == metric(client, "admitted_cost") == 0
    started = metric(client, "batch_texts_count")
    model.released.set()
    assert client.post(PREDICT, json={"inputs": ["a"]}).json()["outputs"]["translation"] == ["A"]
    assert len(model.batches) == started + 1


@pytest.mark.parametrize(
    ("sent", "answer"),
    [(0, b""), (30, b""), (-3, b"HTTP/1.1 408")],
    ids=["nothing", "half the headers", "half the body"],
)
def test_a_stalled_client_is_disconnected(echo_server, monkeypatch, sent, answer):
    monkeypatch.setattr(clients, "TIMEOUT_SECONDS", 0.4)
    with connect(echo_server()[1], posted(["a"])[:sent]) as connection:
        assert connection.makefile("rb").read()[:12] == answer


def test_a_client_that_waits_for_its_answer_has_not_stalled(echo_server, monkeypatch):
    monkeypatch.setattr(clients, "TIMEOUT_SECONDS", 0.6)
    model, client, _ = echo_server()
    with connect(client, posted(["slow"])) as connection:
        time.sleep(1)
        model.released.set()
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_a_failure_is_counted_and_logged_without_its_text(echo_server, capfd):
    _, client, _ = echo_server()
    response = client.post(PREDICT, json={"inputs": ["crash my secret"]})
    assert (response.status_code, list(response.json())) == (500, ["error"])
    assert metric(client, 'predict_requests_total{status="500"}') == 1
    log = capfd.readouterr().err
    assert "RuntimeError" in log and "run_batch" in log and "secret" not in log


def test_work_that_outlasts_the_shutdown_gets_503(echo_server):
    model, client, server = echo_server()
    with connect(client, posted(["a"])[:-3]) as stalled, ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, PREDICT, json={"inputs": ["slow"]}, timeout=30)
        eventually(lambda: model.batches)
        server.should_exit = True
        assert answer.result().status_code == 503 and "shutting down" in answer.result().text
        assert stalled.recv(12) == b"HTTP/1.1 503"
