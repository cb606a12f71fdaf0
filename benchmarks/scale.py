"""Time and memory from `train` to its first updates, on generated corpora of two sizes."""

import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
from harness import COMMAND, WORK

WORDS = 50_000  # in each language


def generate(folder, pairs):
    """Sentences of 5 to 30 invented words, which follow Zipf's law. Targets reverse the order."""
    random = np.random.default_rng(0)
    letters = np.array(list(string.ascii_lowercase))
    lexicons = [
        np.array(["".join(random.choice(letters, size)) for size in sizes], object)
        for sizes in 2 + random.binomial(8, np.linspace(0.1, 0.8, WORDS) ** 0.5, (2, WORDS))
    ]
    with (folder / "source").open("w") as source, (folder / "target").open("w") as target:
        for _ in range(pairs // 50_000):
            ranks = (WORDS ** random.random((50_000, 30))).astype(int) - 1
            lengths = random.integers(5, 31, len(ranks))
            for file, lexicon, order in ((source, lexicons[0], 1), (target, lexicons[1], -1)):
                rows = zip(lexicon[ranks].tolist(), lengths, strict=True)
                file.writelines(" ".join(row[:length][::order]) + "\n" for row, length in rows)


def first_updates(pairs):
    """Seconds and peak bytes until the command reports its first few updates."""
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder = Path(name)
        generate(folder, pairs)
        files = ["--source", folder / "source", "--target", folder / "target"]
        settings = ["--set", "max_steps=3", "--set", "max_validation_pairs=1"]
        command = [*COMMAND, "train", *files, *settings, "--out", folder / "run"]
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            if not any(line.startswith("Epoch 1:") for line in process.stderr):
                sys.exit("Training failed.")
            cost = time.perf_counter() - start, harness.memory(process.pid, "VmHWM")
            process.kill()
        return cost


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    costs = {pairs: first_updates(pairs) for pairs in (450_000, 4_500_000)}
    rows = [
        [f"{n:,}", f"{seconds:.0f}", f"{peak / 1e9:.2f} GB"] for n, (seconds, peak) in costs.items()
    ]
    ratios = [f"{large / small:.2f}×" for small, large in zip(*costs.values(), strict=True)]
    harness.table(["Pairs", "Seconds", "Peak memory"], [*rows, ["Ratio", *ratios]])
