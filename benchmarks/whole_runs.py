"""Whole `train` commands for the benchmarks of quality, each held to a core of its own."""

import csv
import json
import os
import queue
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import COMMAND, WORK

RUNS = WORK / "runs"


def on_one_core_each(jobs):
    """The results of `jobs`, a dict of functions. What one starts inherits its core."""
    free = queue.SimpleQueue()
    for core in (cores := os.sched_getaffinity(0)):
        free.put(core)

    def take_a_core():
        os.sched_setaffinity(0, {free.get()})

    with ThreadPoolExecutor(len(cores), initializer=take_a_core) as pool:
        return dict(zip(jobs, pool.map(lambda job: job(), jobs.values()), strict=True))


def training(name, data, **settings):
    """A job that gives the command's `seconds` of CPU time, its `settings` and its `history`."""
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    return partial(_train, RUNS / name, [*data, *flags])


def _train(folder, flags):
    """A run that was timed before is not made again. Delete its folder to repeat it."""
    record = folder / "seconds.txt"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)  # an interrupted run cannot be timed
        RUNS.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".log").open("w") as log:
            process = subprocess.Popen([*COMMAND, "train", *flags, "--out", folder], stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"`train` failed. See {log.name}.")
        record.write_text(f"{usage.ru_utime + usage.ru_stime:.0f}")
    rows = csv.DictReader((folder / "history.csv").read_text().splitlines())
    return {
        "seconds": float(record.read_text()),
        "settings": json.loads((folder / "config.json").read_text())["settings"],
        "history": [{key: float(value) for key, value in row.items()} for row in rows],
    }


def best_epoch(run):
    """The epoch that `train` exports."""
    return max(run["history"], key=lambda epoch: epoch["val_bleu"])


def multi30k_flags(folder):
    return ["--dataset", "multi30k", "--data-dir", folder]
