"""The cost of long inputs: causal attention, a window, and the paper's table 1.

python benchmarks/layers.py [causal] [window] [table]
"""

import sys

import harness
import numpy as np
from harness import IMAGES, TUNED_ALLOCATOR, Worker
from matplotlib.figure import Figure

LENGTHS = [256, 512, 1024, 2048, 4096, 8192]
FITTED = 3  # the exponent is that of the longest few, where fixed costs no longer show


def worker(kind, lengths):
    return Worker("layer", env=TUNED_ALLOCATOR, kind=kind, lengths=lengths)


def milliseconds(answers):
    return {name: [1000 * answer["seconds"] for answer in found] for name, found in answers.items()}


def megabytes(answers):
    return {name: f"{found[-1]['result'] / 1e6:,.0f} MB" for name, found in answers.items()}


def against_keras(kind):
    theirs = f"Keras's {kind}"
    workers = {name: worker(name, [8192]) for name in (kind, theirs)}
    answers = harness.by_turns(workers, 8192, rounds=3)
    harness.report("8,192 tokens, ms", milliseconds(answers), theirs, Memory=megabytes(answers))
    harness.close(workers)


def causal():
    against_keras("causal")
    longest = worker("causal", [32768])
    answers = {"causal": [longest.run(32768)]}
    harness.report("32,768 tokens, ms", milliseconds(answers), "causal", Memory=megabytes(answers))
    longest.close()


def window():
    sizes = {length: worker("restricted", [length]) for length in (2048, 20480)}
    for length, one in sizes.items():
        one.run(length)
    answers = {f"{length:,} tokens": [] for length in sizes}
    for _ in range(15):
        for length, one in sizes.items():
            answers[f"{length:,} tokens"].append(one.run(length))
    harness.report(
        "Window 64, ms", milliseconds(answers), "2,048 tokens", Memory=megabytes(answers)
    )
    harness.close(sizes)
    against_keras("restricted")


def cost_by_length():
    kinds = ("self-attention", "recurrent", "convolutional", "restricted")
    workers = {kind: worker(kind, LENGTHS) for kind in kinds}
    by_length = [milliseconds(harness.by_turns(workers, length, rounds=3)) for length in LENGTHS]
    harness.close(workers)
    figure, rows = Figure(figsize=(6.5, 3.6), layout="constrained"), []
    axes = figure.subplots()
    for kind in kinds:
        times = [np.median(samples[kind]) for samples in by_length]
        exponent = np.polyfit(np.log(LENGTHS[-FITTED:]), np.log(times[-FITTED:]), 1)[0]
        rows.append([kind, *(f"{time:,.0f}" for time in times), f"{exponent:.2f}"])
        axes.loglog(LENGTHS, times, "o-", label=f"{kind}, $n^{{{exponent:.1f}}}$")
    harness.table(["Layer, ms", *(f"{length:,}" for length in LENGTHS), "Exponent"], rows)
    axes.set(xlabel="tokens, $n$", ylabel="milliseconds")
    axes.set_xticks(LENGTHS, map(str, LENGTHS))
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(IMAGES / "cost_by_length.png", dpi=110)


if __name__ == "__main__":
    parts = {"causal": causal, "window": window, "table": cost_by_length}
    for part in sys.argv[1:] or parts:
        parts[part]()
