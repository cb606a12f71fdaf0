"""`make bench`: training and decoding against the peers, on Multi30k with a trained `tiny` run."""

import argparse
from pathlib import Path

import harness
from decoding_speed import decoding, start_up
from harness import COMMAND, IMAGES, ROUNDS, WORK
from matplotlib.figure import Figure
from training_speed import training

from keras_transformer.data import multi30k


def long_inputs(run):
    """The command's time and memory on `decoding`'s lines, and on ten times as many."""
    text, rows = (WORK / "lines.txt").read_text(encoding="utf-8"), []
    for lines in (text, text * 10):
        (WORK / "input.txt").write_text(lines, encoding="utf-8")
        seconds, peak = harness.measure([*COMMAND, "translate", run, "--input", WORK / "input.txt"])
        rows.append([f"{len(lines.splitlines()):,}", f"{seconds:.1f}", f"{peak / 1e9:.2f} GB"])
    harness.table(["`translate`, lines", "Seconds, with start-up", "Peak memory"], rows)


def chart(panels, path):
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        names = sorted(values, key=values.get)
        colors = ["#1d5fb4" if name.startswith("Ours") else "#b5b5b5" for name in names]
        axes.bar_label(
            axes.barh(names, [values[name] for name in names], color=colors), fmt=" {:,.0f}"
        )
        axes.set(title=title, xticks=[], xmargin=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    data = arguments.data_dir or multi30k.download()
    WORK.mkdir(exist_ok=True)
    decoded = decoding(arguments.run, multi30k.read(data, "val"), ROUNDS)
    start_up(arguments.run, ROUNDS)
    long_inputs(arguments.run)
    trained = training(arguments.run, data, "tiny", steps=20, rounds=ROUNDS)
    chart(
        {"Training: target tokens a second": trained, "Beam 4: sentences a second": decoded},
        IMAGES / "speed.png",
    )
    training(arguments.run, data, "base", steps=1, rounds=ROUNDS)
