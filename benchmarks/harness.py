"""Runs contenders in processes of their own, by turns, so that drift hits all alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
WORK = HERE / ".work"
IMAGES = HERE.parent / "docs" / "images"
COMMAND = [sys.executable, "-m", "keras_transformer_cli"]
ROUNDS = 7  # On a shared host, one round can be a third slower than the next.
SHAPES = {
    "tiny": {"num_layers": 4, "hidden_dim": 128, "num_heads": 4, "intermediate_dim": 256},
    "base": {"num_layers": 6, "hidden_dim": 512, "num_heads": 8, "intermediate_dim": 2048},
}

# What `tune_process` does to the allocator. The peers get it too.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def environment(peer):
    """The Python of a peer's own environment, which is installed from peers/PEER.txt."""
    folder, uv = WORK / peer, [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run(
        [*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True
    )
    subprocess.run(
        [*uv, "pip", "install", "--python", folder, "-r", HERE / "peers" / f"{peer}.txt"],
        check=True,
    )
    return folder / "bin" / "python"


class Worker:
    """A script from workers/, which waits for the name of a task, runs it, and answers.

    `root` is the checkout whose script and package it runs.
    """

    def __init__(self, script, *, peer=None, env=(), root=HERE.parent, **job):
        WORK.mkdir(exist_ok=True)
        reader, writer = os.pipe()
        self._log = WORK / f"{script}-{time.time_ns()}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [
                    environment(peer) if peer else sys.executable,
                    root / "benchmarks" / "workers" / f"{script}.py",
                    json.dumps(job, default=str),
                ],
                env=os.environ | dict(env, BENCH_ANSWERS=str(writer), PYTHONPATH=str(root)),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                text=True,
            )
        os.close(writer)
        self._answers = os.fdopen(reader)

    def start(self, task):
        print(task, file=self._process.stdin, flush=True)

    def answer(self):
        if not (line := self._answers.readline()):
            sys.exit(f"A worker failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(line)

    def run(self, task):
        self.start(task)
        return self.answer()

    def close(self):
        self._process.kill()
        self._process.wait()
        self._log.unlink()


def by_turns(workers, task, rounds):
    """Each worker's answers to `rounds` runs of the task, after one that is not timed."""
    for worker in workers.values():
        worker.start(task)
    for worker in workers.values():
        worker.answer()
    answers = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            answers[name].append(worker.run(task))
    return answers


def close(workers):
    for worker in workers.values():
        worker.close()


def report(title, samples, baseline, digits=0, **columns):
    """Print medians, spreads and ratios to `baseline` as a table, and return the medians."""
    medians = {name: statistics.median(values) for name, values in samples.items()}
    rows = [
        [
            name,
            f"{medians[name]:,.{digits}f}",
            f"{min(values):,.{digits}f}–{max(values):,.{digits}f}",
            f"{medians[name] / medians[baseline]:.2f}×",
            *(column[name] for column in columns.values()),
        ]
        for name, values in samples.items()
    ]
    table([title, "Median", "Range", "Ratio", *columns], rows)
    return medians


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def memory(pid, field):
    """A running process's bytes: "VmRSS" for now, or "VmHWM" for its peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def measure(command):
    """A command's seconds and peak bytes. A go-between keeps this process's size out of it."""
    go_between = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", go_between, *map(str, command)])
    return time.perf_counter() - start, int(kilobytes) * 1024
