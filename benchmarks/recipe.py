"""The default recipe against others, at equal training time and on validation data."""

import argparse
import json
import statistics
from pathlib import Path

import harness
from whole_runs import RUNS, best_epoch, multi30k_flags, on_one_core_each, training

from keras_transformer.data import multi30k

RELEASED = {"vocabulary_size": 8000, "warmup_steps": 200, "weight_decay": 0.6}
# So many updates with the whole softmax take as long as the default's 8 epochs of Multi30k.
WHOLE_SOFTMAX = {"softmax_size": "none", "max_steps": 1300}
AUGMENTED = {"augment": True, "max_steps": 1712}  # as many updates as those 8 epochs have
SEEDS, FEW_PAIRS = range(3), 5000


def softmax(data):
    return with_each_seed(data, {"multi30k": {}, "multi30k-whole-softmax": WHOLE_SOFTMAX})


def augment(data):
    return with_each_seed(data, {"multi30k": {}, "multi30k-augmented": AUGMENTED})


def with_each_seed(data, choices):
    return {
        f"{name}-{seed}": training(f"{name}-{seed}", multi30k_flags(data), seed=seed, **settings)
        for seed in SEEDS
        for name, settings in choices.items()
    }


def against_the_release(name, flags):
    return {
        name: training(name, flags),
        f"{name}-released": training(f"{name}-released", flags, **RELEASED),
    }


def few_pairs(data):
    """The first pairs of Multi30k, with its own validation set."""
    RUNS.mkdir(parents=True, exist_ok=True)
    files = {name: RUNS / f"few-{name}" for name in ("pairs.jsonl", "val.en", "val.de")}
    pairs = list(multi30k.read(data, "train"))[:FEW_PAIRS]
    lines = [[json.dumps({"source": a, "target": b}) for a, b in pairs]]
    lines += zip(*multi30k.read(data, "val"), strict=True)
    for path, texts in zip(files.values(), lines, strict=True):
        path.write_text("\n".join(texts) + "\n", encoding="utf-8")
    flags = zip(("--pairs", "--valid-source", "--valid-target"), files.values(), strict=True)
    return against_the_release("few-pairs", [part for flag in flags for part in flag])


def report(runs):
    rows = [
        [
            name,
            *(run["settings"][key] for key in RELEASED),
            f"{run['history'][-1]['step']:.0f}",
            f"{run['seconds']:.0f}",
            f"{best_epoch(run)['val_perplexity']:.2f}",
            f"{best_epoch(run)['val_bleu']:.2f}",
        ]
        for name, run in runs.items()
    ]
    harness.table(["Run", *RELEASED, "Updates", "CPU seconds", "Perplexity", "BLEU"], rows)
    for name in sorted({name[:-2] for name in runs if name[-1].isdigit()}):
        mean = statistics.mean(best_epoch(runs[f"{name}-{seed}"])["val_bleu"] for seed in SEEDS)
        print(f"\n{name}: mean BLEU {mean:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["softmax", "augment", "few-pairs", "messages"])
    parser.add_argument("--data-dir", type=Path, help="Multi30k's")
    parser.add_argument("--messages", default="messages.jsonl", help="See docs/pretrained.md.")
    given = parser.parse_args()
    if given.figure == "messages":
        jobs = against_the_release("messages", ["--pairs", given.messages, "--languages", "en,de"])
    else:
        jobs = {"softmax": softmax, "augment": augment, "few-pairs": few_pairs}[given.figure](
            given.data_dir or multi30k.download()
        )
    report(on_one_core_each(jobs))
