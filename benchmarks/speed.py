"""`make bench`: training and decoding against the peers, on Multi30k with a trained `tiny` run."""

import argparse
from pathlib import Path

import harness
from decoding_speed import decoding, read_pairs, start_up
from harness import COMMAND, ROUNDS, WORK
from training_speed import training

from keras_transformer.data import multi30k

EVERY_NTH_OF_THE_NEWS = 12


def long_inputs(run):
    """The command's time and memory on `decoding`'s lines, and on ten times as many."""
    text, rows = (WORK / "lines.txt").read_text(encoding="utf-8"), []
    for lines in (text, text * 10):
        (WORK / "input.txt").write_text(lines, encoding="utf-8")
        seconds, peak = harness.measure([*COMMAND, "translate", run, "--input", WORK / "input.txt"])
        rows.append([f"{len(lines.splitlines()):,}", f"{seconds:.1f}", f"{peak / 1e9:.2f} GB"])
    harness.table(["`translate`, lines", "Seconds, with start-up", "Peak memory"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--t5", type=Path, help="An imported t5-small, for --news.")
    parser.add_argument("--news", type=Path, nargs=2, help="Sources and references, gzipped.")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    given = parser.parse_args()
    data = given.data_dir or multi30k.download()
    WORK.mkdir(exist_ok=True)
    decoding(given.run, multi30k.read(data, "val"), given.rounds)
    start_up(given.run, given.rounds)
    long_inputs(given.run)
    if given.news:
        news = read_pairs(*given.news)[::EVERY_NTH_OF_THE_NEWS]
        decoding(given.t5, news, given.rounds, contenders=(), singles=False)
    training(given.run, data, "tiny", steps=20, rounds=given.rounds)
    training(given.run, data, "base", steps=1, rounds=given.rounds)
