"""Training against the peers, on Multi30k with a run's vocabulary. `make bench` includes this."""

import argparse
import json
from pathlib import Path

import harness
import numpy as np
from harness import ROUNDS, SHAPES, TUNED_ALLOCATOR, WORK, Worker

from keras_transformer import runs
from keras_transformer.data import multi30k
from keras_transformer.runs.settings import RECIPES

COMMAND_LINE = "Ours, command line"
PEERS = {
    "Keras layers": ("train_keras", {"peer": "keras"}),
    "KerasHub": ("train_keras", {"peer": "keras-hub", "hub": True}),
    "OpenNMT-tf": ("train_opennmt", {"peer": "opennmt-tf"}),
}


def training(run, data, preset, steps, rounds):
    """Prints a table with each side's process settings and, for `tiny`, one with none."""
    tokenizer, ids = runs.RunFolder(run).read_vocabulary().tokenizer, WORK / "ids.json"
    sides = [tokenizer.encode(side) for side in zip(*multi30k.read(data, "train"), strict=True)]
    ids.write_text(json.dumps(list(zip(*sides, strict=True))))
    job = {"run": run, "data": data, "ids": ids, "preset": preset, "steps": steps}
    job["shape"] = SHAPES[preset] | {"vocabulary_size": 8000}

    command_line = Worker("train_ours", command_line=True, **job)
    peak, dtype = command_line.run("peak")["result"], command_line.run("dtype")["result"]
    title = f"Training `{preset}`, target tokens/s"
    medians = compare(title, {COMMAND_LINE: command_line} | contenders(job, tuned=True), rounds)
    scored = RECIPES[preset].get("softmax_size", 8000)
    done = medians[COMMAND_LINE] * operations_a_token(
        SHAPES[preset], scored, sum(map(len, sides[0])) / sum(map(len, sides[1]))
    )
    print(
        f"\nThe command line, in {dtype}, does {done / 1e9:.0f} GFLOP/s of useful products: "
        f"{done / peak:.0%} of the float32 peak, {peak / 1e9:.0f}."
    )
    if preset == "tiny":
        compare("With no process settings", contenders(job, tuned=False), rounds)
    return medians


def contenders(job, tuned):
    """Each is a plain `fit`, or a peer's own step, with Adam and the whole softmax."""
    workers = {}
    if job["preset"] == "tiny":
        for name, by_hand in (("Ours, own fit", False), ("Ours, wired by hand", True)):
            options = {"command_line": False, "tuned": tuned, "by_hand": by_hand}
            workers[name] = Worker("train_ours", **options, **job)
    peers = dict(PEERS)
    if tuned and "avx512_bf16" in Path("/proc/cpuinfo").read_text():  # else five times slower
        peers["Keras layers, bfloat16"] = (
            "train_keras",
            {"peer": "keras", "precision": "mixed_bfloat16"},
        )
    for name, (script, options) in peers.items():
        workers[name] = Worker(script, env=TUNED_ALLOCATOR if tuned else {}, **options, **job)
    return workers


def compare(title, workers, rounds):
    answers = harness.by_turns(workers, "train", rounds)
    harness.close(workers)
    rates = {name: [a["result"] / a["seconds"] for a in found] for name, found in answers.items()}
    memory = {name: f"{found[-1]['peak_bytes'] / 1e9:.2f} GB" for name, found in answers.items()}
    peers = [name for name in workers if not name.startswith("Ours")]
    fastest = max(peers, key=lambda name: np.median(rates[name]))
    return harness.report(title, rates, fastest, Memory=memory)


def operations_a_token(shape, scored_ids, sources_a_target):
    """The weight products for a real target token: two operations each forwards, four backwards."""
    square, feed_forward = (
        shape["hidden_dim"] ** 2,
        2 * shape["hidden_dim"] * shape["intermediate_dim"],
    )
    layer = (6 * square + feed_forward) * (1 + sources_a_target)
    return 6 * (shape["num_layers"] * layer + scored_ids * shape["hidden_dim"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run on Multi30k, for its 8,000 pieces")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--preset", choices=SHAPES, default="tiny")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    data = arguments.data_dir or multi30k.download()
    WORK.mkdir(exist_ok=True)
    training(arguments.run, data, arguments.preset, arguments.steps, arguments.rounds)
