"""`serve` under 32 clients that each send one sentence at a time, with and without batching."""

import argparse
import http.client
import itertools
import json
import math
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import harness
import numpy as np

from keras_transformer.data import multi30k

CLIENTS = 32
ROUNDS = 7


@contextmanager
def server(model, batch_size):
    command = [*harness.COMMAND, "serve", model, "--port", "0", "--batch-size", str(batch_size)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, int(re.search(r":(\d+)/", process.stderr.readline())[1])
        finally:
            process.terminate()


def load(port, sentences, count):
    """Requests a second, each one's milliseconds, and how many failed."""
    bodies = iter(
        [json.dumps({"instances": [text]}) for text in itertools.islice(sentences, count)]
    )

    def client(_):
        results = []
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for body in bodies:
                start = time.perf_counter()
                connection.request("POST", "/v1/models/translator:predict", body.encode())
                response = connection.getresponse()
                answered = "predictions" in json.load(response) and response.status == 200
                results.append((1000 * (time.perf_counter() - start), not answered))
        return results

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        times, failed = zip(*itertools.chain(*pool.map(client, range(CLIENTS))), strict=True)
    return count / (time.perf_counter() - start), times, sum(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--requests", type=int, default=640, help="In each timed round.")
    parser.add_argument("--soak", type=int, default=20_000, help="Requests to watch memory over.")
    arguments = parser.parse_args()
    sources = [s for s, _ in multi30k.read(arguments.data_dir or multi30k.download(), "val")]

    with server(arguments.model, 32) as (pid, port), server(arguments.model, 1) as (_, alone):
        results = {"Batching": [], "Batching off": []}
        for _ in range(ROUNDS):
            for found, address in zip(results.values(), (port, alone), strict=True):
                found.append(load(address, itertools.cycle(sources), arguments.requests))
        rates = {name: [rate for rate, _, _ in found] for name, found in results.items()}
        times = {name: [ms for _, ms, _ in found] for name, found in results.items()}
        columns = {
            f"p{rank}": {name: f"{np.percentile(ms, rank):.0f} ms" for name, ms in times.items()}
            for rank in (50, 99)
        }
        harness.report("Requests/s", rates, "Batching off", digits=1, **columns)

        endless, fifth, rows = itertools.cycle(sources), math.ceil(arguments.soak / 5), []
        for part in range(1, 6):
            failed = load(port, endless, fifth)[2]
            megabytes = harness.memory(pid, "VmRSS") / 1e6
            rows.append([f"{part * fifth:,}", failed, f"{megabytes:.0f} MB"])
        harness.table(["Requests", "Failed", "Memory"], rows)
