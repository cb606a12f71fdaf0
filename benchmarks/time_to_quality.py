"""How long OpenNMT-tf needs for the validation BLEU that a default `train` reaches on Multi30k.

Each side has one core, and its time runs from the files to the model. Ours includes validation
after each epoch and the export. The peer's includes neither: its checkpoints are scored afterwards.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import harness
from harness import HERE, SHAPES, TUNED_ALLOCATOR
from whole_runs import RUNS, best_epoch, multi30k_flags, on_one_core_each, training

from keras_transformer.data import multi30k
from keras_transformer.evaluation import corpus_scores

LEARNING_RATES = 2e-3, 5e-3


def opennmt(python, data, learning_rate, seconds, multiples):
    """The peer's validation BLEU after each multiple of `seconds`."""
    folder = RUNS / f"opennmt-{learning_rate}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for split in ("train", "val"):
        sides = zip(*multi30k.read(data, split), strict=True)
        for language, texts in zip(("en", "de"), sides, strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(texts) + "\n", encoding="utf-8")

    def run(timeout=None, **job):
        job |= {"shape": SHAPES["tiny"], "learning_rate": learning_rate}
        command = [python, HERE / "workers" / "whole_run_opennmt.py", json.dumps(job)]
        with (folder / "log.txt").open("a") as log:
            options = {"cwd": folder, "env": os.environ | TUNED_ALLOCATOR, "timeout": timeout}
            subprocess.run(command, stdout=log, stderr=log, check=True, **options)

    start = time.time()
    with contextlib.suppress(subprocess.TimeoutExpired):
        run(timeout=max(multiples) * seconds)
    references, scores = (folder / "val.de").read_text(encoding="utf-8").splitlines(), []
    for multiple in multiples:
        run(until=start + multiple * seconds)
        outputs = [path.read_text(encoding="utf-8").splitlines() for path in folder.glob("*.out")]
        scores.append(max(corpus_scores(texts, references)["bleu"] for texts in outputs))
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--multiples", type=float, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    data = given.data_dir or multi30k.download()
    ours = on_one_core_each({"ours": training("multi30k-0", multi30k_flags(data), seed=0)})["ours"]
    print(f"Ours: BLEU {best_epoch(ours)['val_bleu']:.2f} in {ours['seconds']:.0f} seconds.")
    peer = partial(opennmt, harness.environment("opennmt-tf"), data)
    jobs = {rate: partial(peer, rate, ours["seconds"], given.multiples) for rate in LEARNING_RATES}
    rows = [[rate, *(f"{x:.2f}" for x in found)] for rate, found in on_one_core_each(jobs).items()]
    harness.table(["OpenNMT-tf's rate", *(f"BLEU at {x:g}×" for x in given.multiples)], rows)
