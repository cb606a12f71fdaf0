"""A user's own Functional model against the peers' same model, on every route. See `--help`."""

import argparse
import csv
import json
import random
import statistics
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
from harness import SHAPES, WORK, Worker
from workers import protocol
from xopen import xopen

from keras_transformer import Tokenizer
from keras_transformer.data import multi30k

SMALL = {"num_layers": 4, "hidden_dim": 256, "num_heads": 4, "intermediate_dim": 1024}
TINY, BASE = SHAPES["tiny"], SHAPES["base"]
ROUTES = "fit", "predict", "saved_model", "eager"
PEERS = {"KerasHub": "keras-hub", "Keras": "keras"}


class Job(NamedTuple):
    model: str  # a function of workers/functional.py
    shape: dict
    batches: str  # a method of `Batches`
    steps: int
    routes: tuple = ROUTES[:3]
    ours: str = "ours"


JOBS = {
    "intents": Job("classifier", SMALL, "intents", 16, ROUTES),
    "intents-by-hand": Job("classifier", SMALL, "intents", 16, ROUTES, "by hand"),
    "fixed": Job("translator", TINY, "fixed", 6),
    "sorted": Job("translator", TINY, "sorted", 6, ROUTES),
    "documents": Job("classifier", SMALL, "documents", 3),
    "language": Job("language_model", SMALL, "running_text", 3),
    "language-50k": Job(
        "language_model", SMALL | {"vocabulary_size": 50_000}, "running_text", 1, ("fit",)
    ),
    "intents-base": Job("classifier", BASE, "intents", 3, ROUTES),
    "sorted-base": Job("translator", BASE, "sorted", 1),
    "language-base": Job("language_model", BASE, "running_text", 1),
}


class Batches:
    """Each method gives the vocabulary's size, and `steps` batches that end in their labels."""

    def __init__(self, data, intents):
        pairs = list(multi30k.read(data, "train"))
        tokenizer = Tokenizer.train([text for pair in pairs for text in pair], 8000)
        self.pairs = list(zip(*map(tokenizer.encode, zip(*pairs, strict=True)), strict=True))
        self.captions, self.intents_path = [source for source, _ in self.pairs], intents

    def intents(self, steps):
        with xopen(self.intents_path, encoding="utf-8", newline="") as file:
            _, *rows = csv.reader(file)
        texts, names = zip(*random.Random(0).sample(rows, len(rows)), strict=True)
        ids, labels = Tokenizer.train(texts, 2000).encode(texts), np.unique_inverse(names)[1]
        starts = range(0, 32 * steps, 32)
        return 2000, [(protocol.pad(ids[i : i + 32]), labels[i : i + 32]) for i in starts]

    def fixed(self, steps):
        short, draw = [pair for pair in self.pairs if max(map(len, pair)) <= 40], random.Random(0)
        return 8000, [protocol.translation_batch(draw.sample(short, 64), 40) for _ in range(steps)]

    def sorted(self, steps):
        (WORK / "ids.json").write_text(json.dumps(self.pairs))
        return 8000, protocol.sorted_batches(WORK / "ids.json", steps)

    def documents(self, steps):
        """Rows of 250 to 500 tokens. The labels are arbitrary."""
        draw = random.Random(0)
        rows = [[self.text(draw, draw.randint(250, 500)) for _ in range(8)] for _ in range(steps)]
        return 8000, [(protocol.pad(batch), np.arange(8)) for batch in rows]

    def running_text(self, steps, length=400):
        draw = random.Random(0)
        rows = np.array([[self.text(draw, length + 1) for _ in range(8)] for _ in range(steps)])
        return 8000, [(batch[:, :-1], batch[:, 1:]) for batch in rows]

    def text(self, draw, length):
        return [id_ for caption in draw.sample(self.captions, length) for id_ in caption][:length]


def start(job, size, batches, with_xla):
    path = WORK / "batches.json"
    protocol.write_batches(path, batches)
    options = {"model": job.model, "shape": {"vocabulary_size": size} | job.shape, "batches": path}
    workers = {"Ours": Worker("route", library=job.ours, xla=False, **options)}
    for name, peer in PEERS.items():
        workers[name] = Worker("route", peer=peer, library=peer, xla=False, **options)
    if with_xla:
        workers["XLA"] = Worker("route", peer="keras-hub", library="keras-hub", xla=True, **options)
    return workers


def compare(workers, route, rounds):
    """A row of the table. XLA's compiling, once for each length, is over before the timing."""
    workers = {name: x for name, x in workers.items() if name != "XLA" or route == "fit"}
    answers = harness.by_turns(workers, route, rounds)
    rates = {name: [a["result"] / a["seconds"] for a in found] for name, found in answers.items()}
    medians = {name: statistics.median(values) for name, values in rates.items()}
    cells = {k: f"{medians[k]:,.0f} ({min(v):,.0f}–{max(v):,.0f})" for k, v in rates.items()}
    peer = max(PEERS, key=medians.get)
    ratio = f"{medians['Ours'] / medians[peer]:.2f}×"
    return [f"`{route}`", cells["Ours"], f"{peer}, {cells[peer]}", ratio, cells.get("XLA", "")]


def speed(batches, names, rounds, with_xla):
    header = ["Job", "Real tokens", "Route", "Ours", "The faster peer", "Ratio", "KerasHub, XLA"]
    if names:
        harness.table(header, [])
    for name in names:
        job = JOBS[name]
        size, chosen = getattr(batches, job.batches)(job.steps)
        real = np.concatenate([batch[-2].ravel() > 0 for batch in chosen]).mean()
        workers = start(job, size, chosen, with_xla)
        for route in job.routes:
            row = [name, f"{real:.0%}", *compare(workers, route, rounds)]
            print(f"| {' | '.join(row)} |", flush=True)
        harness.close(workers)


def memory(batches):
    """What training adds to a process that holds a language model with 50,000 ids."""
    size, chosen = batches.running_text(2, length=512)
    workers, added, whole = start(JOBS["language-50k"], size, chosen, with_xla=False), {}, {}
    for name, worker in workers.items():
        before, after = (worker.run(task)["peak_bytes"] / 1e9 for task in ("wait", "fit"))
        added[name], whole[name] = [after - before], f"{after:.2f} GB"
    harness.close(workers)
    least = min(PEERS, key=added.get)
    harness.report("Memory that `fit` adds, GB", added, least, digits=2, Process=whole)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="Multi30k. By default, it is downloaded.")
    parser.add_argument("--intents", type=Path, help="Banking77's train.csv, for those jobs.")
    parser.add_argument("--only", nargs="+", choices=[*JOBS, "memory"], default=[*JOBS, "memory"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-xla", action="store_true", help="Leave the last column out.")
    given = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    batches = Batches(given.data_dir or multi30k.download(), given.intents)
    names = [x for x in given.only if x in JOBS and (given.intents or JOBS[x].batches != "intents")]
    speed(batches, names, given.rounds, with_xla=not given.no_xla)
    if "memory" in given.only:
        memory(batches)
