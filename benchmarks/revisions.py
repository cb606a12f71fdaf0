"""This checkout against another git revision: training, translating and `generate`, by turns.

Each side runs its own workers and its own export of RUN, so RUN must be one that both can open.
"""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

import harness
from generation import JOB
from harness import COMMAND, HERE, WORK, Worker

from keras_transformer.data import multi30k

NOW = "This checkout"


def check_out(revision):
    folder = WORK / "revision"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", revision], cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def training(roots, run, data, steps, rounds):
    job = {"run": run, "data": data, "preset": "tiny", "steps": steps}
    for title, command_line in (("`train`", True), ("Own `fit`, no process settings", False)):
        workers = {
            name: Worker("train_ours", root=root, command_line=command_line, **job)
            for name, root in roots.items()
        }
        answers = harness.by_turns(workers, "train", rounds)
        harness.close(workers)
        rates = {name: [a["result"] / a["seconds"] for a in answers[name]] for name in roots}
        harness.report(f"{title}, target tokens/s", rates, next(iter(roots)))


def translating(roots, run, data, rounds):
    sources, lines = [source for source, _ in multi30k.read(data, "val")], WORK / "lines.txt"
    lines.write_text("\n".join(sources) + "\n", encoding="utf-8")
    workers = {}
    for number, (name, root) in enumerate(roots.items()):
        shutil.rmtree(out := WORK / f"export-{number}", ignore_errors=True)
        options = {"cwd": root, "env": os.environ | {"PYTHONPATH": str(root)}}
        subprocess.check_output([*COMMAND, "export", run, "--out", out], **options)
        workers[name] = Worker("decode_ours", root=root, command_line=True, run=out, lines=lines)
    batches = harness.by_turns(workers, "batches", rounds)
    single = harness.by_turns(workers, "single", rounds)
    harness.close(workers)
    rates = {name: [len(sources) / a["seconds"] for a in batches[name]] for name in roots}
    times = {name: [a["result"] * 1000 for a in single[name]] for name in roots}
    harness.report("Beam 4, batches of 32, sentences/s", rates, next(iter(roots)))
    harness.report("One sentence, ms", times, next(iter(roots)), digits=1)


def generating(roots, rounds):
    workers = {name: Worker("generate_ours", root=root, **JOB) for name, root in roots.items()}
    for rows in JOB["batches"]:
        answers = harness.by_turns(workers, f"greedy-{rows}", rounds)
        rates = {name: [a["result"] / a["seconds"] for a in answers[name]] for name in roots}
        harness.report(f"`generate`, batch of {rows}, tokens/s", rates, next(iter(roots)))
    harness.close(workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("run", type=Path, help="a `tiny` run on Multi30k; to translate, any model")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--only", choices=["training", "translating", "generating"])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    run, data = arguments.run.resolve(), arguments.data_dir or multi30k.download()
    roots = {arguments.revision: check_out(arguments.revision), NOW: HERE.parent.resolve()}
    if arguments.only in (None, "translating"):
        translating(roots, run, data.resolve(), arguments.rounds)
    if arguments.only in (None, "training"):
        training(roots, run, data.resolve(), arguments.steps, arguments.rounds)
    if arguments.only in (None, "generating"):
        generating(roots, arguments.rounds)
