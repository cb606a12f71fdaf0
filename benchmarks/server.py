"""`serve` on loopback: throughput, fair turns, hang-ups, shutting down, and memory."""

import argparse
import http.client
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np

from keras_transformer.data import multi30k

CLIENTS, ROUNDS = 32, 7
PREDICT = "/v1/models/translator:predict"
OPTIONS = {"beam_size": 4, "length_penalty": 0.6, "max_length": 0, "prefix": "", "shortlist": False}


class Server(NamedTuple):
    process: subprocess.Popen
    port: int

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port))

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field="VmRSS"):
        return f"{harness.memory(self.process.pid, field) / 1e6:,.0f} MB"


@contextmanager
def started(*flags, model=None, checkout=None):
    command = [*harness.COMMAND, "serve", model or arguments.model, "--port", "0", *flags]
    with subprocess.Popen(command, cwd=checkout, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, int(re.search(r":(\d+)/", process.stderr.readline())[1]))
        finally:
            process.kill()


def send(connection, body):
    connection.request("POST", PREDICT, json.dumps(body).encode())


def ask(connection, body):
    """The status, and the seconds to the whole answer."""
    start = time.perf_counter()
    send(connection, body)
    response = connection.getresponse()
    json.load(response)
    return response.status, time.perf_counter() - start


def texts(count):
    return {"instances": list(itertools.islice(itertools.cycle(sources), count))}


def with_options(texts, **options):
    inputs = {name: [value] for name, value in (OPTIONS | options).items()}
    return {"signature_name": "translate", "inputs": inputs | {"text": texts}}


def from_many_clients(server, items, act):
    remaining = iter(list(items))

    def client(_):
        with server.connect() as connection:
            return [act(connection, item) for item in remaining]

    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(itertools.chain(*pool.map(client, range(CLIENTS))))


def throughput():
    """32 clients send one sentence at a time. The servers take turns."""
    bodies = [{"instances": [text]} for text in texts(arguments.requests)["instances"]]
    with ExitStack() as stack:
        servers = {"Ours": started(), "Ours, `--batch-size 1`": started("--batch-size", "1")}
        if arguments.before:
            model = Path("saved_models", "multi30k-en-de")
            servers["Release 0.1.0"] = started(model=model, checkout=arguments.before)
        servers = {name: stack.enter_context(server) for name, server in servers.items()}
        rates, times = ({name: [] for name in servers} for _ in range(2))
        for _, (name, server) in itertools.product(range(ROUNDS), servers.items()):
            start = time.perf_counter()
            statuses, seconds = zip(*from_many_clients(server, bodies, ask), strict=True)
            assert set(statuses) == {200}
            rates[name].append(len(bodies) / (time.perf_counter() - start))
            times[name] += seconds
    columns = {
        f"p{rank}": {name: f"{1000 * np.percentile(x, rank):.0f} ms" for name, x in times.items()}
        for rank in (50, 99)
    }
    harness.report("Requests/s", rates, list(rates)[-1], digits=1, **columns)


def fairness():
    """One client keeps sending 1,024 texts. Every other time, another sends two a second."""
    waits, large, sentences = [], {"Alone": [], "Shared": []}, itertools.cycle(sources)

    def trickle(stop):
        with server.connect() as connection:
            pause = random.uniform(0, 0.5)
            while not stop.wait(pause):
                status, seconds = ask(connection, {"instances": [next(sentences)]})
                assert status == 200
                waits.append(seconds)
                pause = max(0.5 - seconds, 0)

    with started() as server, server.connect() as connection, ThreadPoolExecutor() as pool:
        ask(connection, texts(128))
        for _ in range(ROUNDS):
            large["Alone"].append(ask(connection, texts(1024))[1])
            singles = pool.submit(trickle, stop := threading.Event())
            large["Shared"].append(ask(connection, texts(1024))[1])
            stop.set()
            singles.result()
    p99, medians = np.percentile(waits, 99), {k: statistics.median(x) for k, x in large.items()}
    rows = [
        *([f"1,024 texts, {name.lower()}", f"{x:.2f} s"] for name, x in medians.items()),
        ["Throughput lost", f"{1 - medians['Alone'] / medians['Shared']:.1%}"],
        [f"p99 of {len(waits)} single sentences", f"{1000 * p99:.0f} ms"],
        ["As a share of a large request", f"{p99 / medians['Alone']:.1%}"],
    ]
    harness.table(["Fair turns", ""], rows)


def endings():
    """Clients hang up on large requests. Then SIGTERM comes, with work and a stalled client."""
    paragraph, rows = " ".join(sources[:6]), []
    unbroken = " ".join(sources[:500]).replace(".", "")[:30_000]
    requests = {
        "1,024 captions": texts(1024),
        "1,024 paragraphs at beam 64": with_options([paragraph] * 1024, beam_size=64),
        "100 sentences of 30,000 characters": {"instances": [unbroken] * 100},
    }
    with started() as server, ExitStack() as stack:
        for name, body in requests.items():
            with server.connect() as connection:
                send(connection, body)
                time.sleep(2 if name != "1,024 captions" else 0.5)
            start, used = time.perf_counter(), None
            while used != (used := server.cpu_seconds()):
                time.sleep(0.1)
            rows.append([f"Idle after a hang-up on {name}", f"{time.perf_counter() - start:.1f}"])

        send(stack.enter_context(server.connect()), requests["1,024 paragraphs at beam 64"])
        stalled = stack.enter_context(server.connect())
        stalled.request("POST", PREDICT, b"{", {"Content-Length": "100"})
        time.sleep(1)
        start = time.perf_counter()
        server.process.terminate()
        assert server.process.wait() == 0
        rows.append(["From SIGTERM to the exit", f"{time.perf_counter() - start:.1f}"])
    harness.table(["Ending", "Seconds"], rows)


def peaks():
    """The server's peak memory so far, after some CPU seconds on each of the dearest requests."""
    long, rows = " ".join(sources[:60]).replace(".", "").split(), []
    pairs = {side: [" ".join(long[:330])] * 1024 for side in ("source", "target")}
    requests = {
        "`align`, 1,024 long pairs": {"signature_name": "align", "inputs": pairs},
        "`score`, the same": {"signature_name": "score", "inputs": pairs},
        "Long sentences at beam 64": with_options([" ".join(long)] * 100, beam_size=64),
        "4 MiB of two-letter sentences": {"instances": ["Oh! " * 8000] * 128},
        "4 MiB of tags": {"instances": ["<b>a</b> " * 3500] * 128},
        "3,500 sentences with a prefix": with_options(["A dog. " * 3500] * 8, prefix="Ein"),
        "The longest search": with_options(
            ["A dog."] * 8, beam_size=16, max_length=2048, length_penalty=5
        ),
    }
    with started() as server:
        for name, body in requests.items():
            with server.connect() as connection, ThreadPoolExecutor() as pool:
                answer, until = pool.submit(ask, connection, body), server.cpu_seconds() + 12
                while not answer.done() and server.cpu_seconds() < until:
                    time.sleep(0.2)
                outcome = answer.result()[0] if answer.done() else "abandoned"
                if connection.sock:
                    connection.sock.shutdown(2)
            rows.append([name, outcome, server.megabytes("VmHWM")])
    harness.table(["Request", "Status", "Peak so far"], rows)


def soak():
    """Mixed requests from 32 clients: a twentieth are bad, and a fiftieth are abandoned."""
    generator = random.Random(0)

    def request():
        text, other = generator.sample(sources, 2)
        pair = [{"source": text, "target": other}]
        kinds = [
            (75, 200, {"instances": [text]}),
            (3, 200, {"instances": [f"<b>{text}</b> {{name}}\n\n{other}", ""]}),
            (3, 200, {"signature_name": "alternatives", "instances": [{"text": text, "n": 2}]}),
            (4, 200, with_options([text], beam_size=1)),
            (4, 200, {"signature_name": "score", "instances": pair}),
            (4, 200, {"signature_name": "align", "instances": pair}),
            (3, 400, {"instances": [text, 7]}),
            (2, 400, with_options([text], beam_size=1, prefix="q " * 600)),
            (2, None, texts(200)),
        ]
        return generator.choices(kinds, [share for share, *_ in kinds])[0][1:]

    def went_wrong(connection, request):
        expected, body = request
        if expected:
            return ask(connection, body)[0] != expected
        send(connection, body)
        connection.close()
        return False

    rows, fifth = [], arguments.soak // 5
    with started() as server:
        for part in range(1, 6):
            wrong = from_many_clients(server, (request() for _ in range(fifth)), went_wrong)
            rows.append([f"{part * fifth:,}", sum(wrong), server.megabytes()])
    harness.table(["Requests", "With the wrong status", "Memory"], rows)


if __name__ == "__main__":
    figures = {f.__name__: f for f in (throughput, fairness, endings, peaks, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("figures", nargs="+", choices=figures)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--before", type=Path, help="A checkout of release 0.1.0, as a peer.")
    parser.add_argument("--requests", type=int, default=640, help="In each timed round.")
    parser.add_argument("--soak", type=int, default=20_000, help="Requests to watch memory over.")
    arguments = parser.parse_args()
    sources = [s for s, _ in multi30k.read(arguments.data_dir or multi30k.download(), "val")]
    for name in arguments.figures:
        figures[name]()
