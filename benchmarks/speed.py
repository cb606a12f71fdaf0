"""`make bench`: training and decoding against the peers, on Multi30k with a trained `tiny` run."""

import argparse
import shutil
from pathlib import Path

import harness
import numpy as np
from harness import COMMAND, IMAGES, ROUNDS, SHAPES, WORK, Worker
from matplotlib.figure import Figure
from training_speed import training

from keras_transformer import runs
from keras_transformer.data import multi30k
from keras_transformer.evaluation import corpus_scores
from keras_transformer.exporting.ctranslate import export_ctranslate2

OURS = "Ours, command line"


def decoding(run, data, rounds):
    sources, references = zip(*multi30k.read(data, "val"), strict=True)
    lines, loaded = WORK / "lines.txt", runs.RunFolder(run).load()
    lines.write_text("\n".join(sources) + "\n", encoding="utf-8")
    ours = {"run": run, "lines": lines}
    workers = {
        OURS: Worker("decode_ours", command_line=True, **ours),
        "Ours, shortlist": Worker("decode_ours", command_line=True, shortlist=True, **ours),
        "Ours, no process settings": Worker("decode_ours", command_line=False, **ours),
    }
    for kind in ("float32", "int8"):
        shutil.rmtree(WORK / kind, ignore_errors=True)
        export_ctranslate2(loaded, WORK / kind, kind)
        for inter, intra in ((2, 1), (1, 2)):
            job = {"model": WORK / kind, "lines": lines, "inter": inter, "intra": intra}
            workers[f"CTranslate2 {kind}/{inter}x{intra}"] = Worker(
                "decode_ctranslate2", peer="ctranslate2", **job
            )
    answers = harness.by_turns(workers, "single", 3 * rounds)  # These rounds are short.
    single = {name: [a["result"] * 1000 for a in found] for name, found in answers.items()}
    greedy = [workers[name].run("greedy")["result"] for name in (OURS, "CTranslate2 float32/2x1")]

    save_for_keras_hub(loaded.model, WORK / "weights.npz")
    workers["KerasHub"] = Worker(
        "decode_hub", peer="keras-hub", weights=WORK / "weights.npz", shape=SHAPES["tiny"], **ours
    )
    answers = harness.by_turns(workers, "batches", rounds)
    harness.close(workers)
    rates = {name: [len(sources) / a["seconds"] for a in found] for name, found in answers.items()}
    bleu = {
        name.split("/")[0]: f"{corpus_scores(found[0]['result'], references)['bleu']:.2f}"
        for name, found in answers.items()
    }
    medians = harness.report(
        "Beam 4, batches of 32, sentences/s",
        best_threads(rates, max),
        "CTranslate2 float32",
        BLEU=bleu,
    )
    harness.report("One sentence, ms", best_threads(single, min), "CTranslate2 float32", digits=1)
    same = sum(np.equal(*greedy))
    print(f"\nGreedy lines that CTranslate2 float32 has the same: {same} of {len(sources)}.")
    return medians


def best_threads(samples, best):
    """Of the entries named ENGINE/THREADS, keep each engine's best."""
    engines = dict.fromkeys(name.split("/")[0] for name in samples)
    return {
        e: best((v for name, v in samples.items() if name.split("/")[0] == e), key=np.median)
        for e in engines
    }


def save_for_keras_hub(model, path):
    """Each block's weights, in the order in which KerasHub's layers keep theirs."""
    arrays = {"embeddings": model.embedding.embeddings.numpy()}
    for side in ("encoder", "decoder"):
        stack = getattr(model, side)
        parts = {"norm": [stack.norm]}
        for index, block in enumerate(stack.blocks):
            parts[index] = [block.self_attention, block.self_attention_residual]
            if side == "decoder":
                parts[index] += [block.cross_attention, block.cross_attention_residual]
                parts[index] += [block.feed_forward, block.feed_forward_residual]
            else:
                parts[index] += [block.feed_forward_residual, block.feed_forward]
        for name, layers in parts.items():
            weights = [weight for layer in layers for weight in layer.get_weights()]
            arrays |= {f"{side}/{name}/{index}": weight for index, weight in enumerate(weights)}
    np.savez(path, **arrays)


def command_line(run):
    text, rows = (WORK / "lines.txt").read_text(encoding="utf-8"), []
    for lines in (text.splitlines(keepends=True)[0], text, text * 10):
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
    decoded = decoding(arguments.run, data, ROUNDS)
    command_line(arguments.run)
    trained = training(arguments.run, data, "tiny", steps=20, rounds=ROUNDS)
    chart(
        {"Training: target tokens a second": trained, "Beam 4: sentences a second": decoded},
        IMAGES / "speed.png",
    )
    training(arguments.run, data, "base", steps=1, rounds=ROUNDS)
