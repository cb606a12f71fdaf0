"""An imported t5-small against `transformers`, on 200 Multi30k validation sentences.

It needs PyTorch and `transformers`, which `make test-torch` installs.
"""

import argparse
import itertools
from pathlib import Path

import harness
from harness import TUNED_ALLOCATOR, WORK, Worker

from keras_transformer import runs
from keras_transformer.data import multi30k
from keras_transformer.evaluation import corpus_scores

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="google-t5/t5-small, imported with its prefix.")
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    pairs = multi30k.read(arguments.data_dir or multi30k.download(), "val")
    sources, references = zip(*itertools.islice(pairs, 200), strict=True)
    WORK.mkdir(exist_ok=True)
    lines = WORK / "lines.txt"
    lines.write_text("\n".join(sources) + "\n", encoding="utf-8")

    theirs = {
        "checkpoint": "google-t5/t5-small",
        "prefix": runs.RunFolder(arguments.run).read_config().task_prefix,
    }
    workers = {
        "Ours": Worker("decode_ours", command_line=True, run=arguments.run, lines=lines),
        "transformers": Worker("decode_transformers", env=TUNED_ALLOCATOR, lines=lines, **theirs),
    }
    answers = harness.by_turns(workers, "batches", rounds=3)
    harness.close(workers)
    rates = {name: [len(sources) / a["seconds"] for a in found] for name, found in answers.items()}
    bleu = {
        name: f"{corpus_scores(found[0]['result'], references)['bleu']:.2f}"
        for name, found in answers.items()
    }
    harness.report("Beam 4, batches of 32, sentences/s", rates, "transformers", 1, BLEU=bleu)
