"""Classifying, embedding and tagging with published encoders, against their peers.

It needs PyTorch and `transformers`, which `make test-torch` installs. `tagger` needs seqeval too.
"""

import argparse
import csv
import gzip
import json
import shutil
import sys
import time
from pathlib import Path

import harness
import numpy as np
from harness import Worker

sys.path.insert(0, str(harness.HERE.parent))  # for the tests' reader of entities

MINILM, NER = "sentence-transformers/all-MiniLM-L6-v2", "dslim/bert-base-NER"


def questions(part):
    with gzip.open(arguments.data / "banking77" / f"{part}.csv.gz", "rt", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def sentences():
    from tests.tokenizers.entities import entities

    return entities(arguments.data / "entities" / "dev.iob2.gz")


def exported(model, tokenizer):
    from keras_transformer import export

    shutil.rmtree(path := harness.WORK / "encoder", ignore_errors=True)
    export(model, tokenizer, path)
    return path


def workers(engines, **job):
    (path := harness.WORK / "encoder.json").write_text(json.dumps(job, default=str))
    peers = {"fit_keras_hub": "keras-hub"}
    return {name: Worker("encoder", engine=x, peer=peers.get(x), file=path) for name, x in engines}


def compare(title, contenders, task):
    answers = harness.by_turns(contenders, task, arguments.rounds)
    rates = {name: [a["result"] / a["seconds"] for a in own] for name, own in answers.items()}
    harness.report(title, rates, max(list(rates)[1:], key=lambda name: np.median(rates[name])))


def fit():
    """20 shuffled batches of 32 questions, each padded to its longest."""
    from keras_transformer import from_pretrained

    rows, tokenizer = questions("train"), from_pretrained(MINILM)[1]
    labels, batches = sorted({label for _, label in rows}), []
    for chosen in np.random.default_rng(0).permutation(len(rows))[: 20 * 32].reshape(-1, 32):
        ids = tokenizer([rows[i][0] for i in chosen]).numpy().tolist()
        batches.append([ids, [labels.index(rows[i][1]) for i in chosen]])
    engines = [("Ours", "fit_ours"), ("`transformers`", "fit_torch"), ("KerasHub", "fit_keras_hub")]
    contenders = workers(engines, name=MINILM, labels=labels, batches=batches)
    compare("`fit`, texts/s", contenders, "fit")
    harness.close(contenders)


def embed():
    """From strings to vectors, for every third of Banking77's test texts."""
    from keras_transformer import from_pretrained

    model, tokenizer = from_pretrained(MINILM)
    texts = [text for text, _ in questions("test")[::3]]
    shuffled = np.random.default_rng(0).permutation(texts).tolist()
    lengths = dict(zip(texts, map(len, tokenizer.encode(texts)), strict=True))
    orders = {"shuffled": shuffled, "sorted": sorted(texts, key=lengths.get)}
    tasks = {key: [x[i : i + 32] for i in range(0, len(x), 32)] for key, x in orders.items()}
    tasks["alone"] = [[text] for text in shuffled[:200]]
    engines = [("The bare SavedModel", "embed_ours"), ("`transformers`", "embed_torch")]
    engines += [("ONNX Runtime", "embed_onnx")]
    contenders = workers(engines, name=MINILM, export=exported(model, tokenizer), tasks=tasks)
    vectors = [worker.run("vectors")["result"] for worker in contenders.values()]
    assert np.ptp(vectors, axis=0).max() < 1e-4
    for task in tasks:
        compare(f"Texts/s, {task}", contenders, task)
    harness.close(contenders)


def spans_by(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)

    def spans(texts):
        found = loaded.signatures["serving_default"](text=tf.constant(texts))
        columns = (found[name].numpy().tolist() for name in ("start", "end", "label"))
        return [
            [(start, end, name.decode()) for start, end, name in zip(*row, strict=True) if name]
            for row in zip(*columns, strict=True)
        ]

    return spans


def entities():
    """A published tagger's spans beside the pipeline's, and its time on long texts."""
    from keras_transformer import from_pretrained

    texts, spans = [text for text, _ in sentences()], spans_by(exported(*from_pretrained(NER)))
    ours, seconds, name = spans(texts), [], " Angela Merkel spoke."
    for size in (2_000, 20_000):
        text, times = " ".join(texts)[: size - len(name)] + name, []
        for _ in range(arguments.rounds):
            start = time.perf_counter()
            assert spans([text])[0][-1] == (size - 20, size - 7, "PER")
            times.append(time.perf_counter() - start)
        seconds.append(np.median(times))
    print(f"2,000 characters take {seconds[0]:.2f} s, and 20,000 take {seconds[1]:.2f} s.")
    (pipeline,) = workers([("", "tag_pipeline")], name=NER, texts=texts).values()
    theirs = pipeline.run("spans")["result"]
    pipeline.close()
    same = sum(x == list(map(tuple, y)) for x, y in zip(ours, theirs, strict=True))
    print(f"{same:,} of {len(texts):,} sentences get the pipeline's spans.")


def tagger():
    """MiniLM on 1,600 sentences, drawn at random, for 5 epochs, scored on the rest."""
    from seqeval import metrics, scheme

    from keras_transformer import from_pretrained
    from keras_transformer.metrics import SpanF1

    rows, tokenizer = sentences(), from_pretrained(MINILM)[1]
    rows = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]
    labels = ["O", *(f"{edge}-{kind}" for kind in ("LOC", "ORG", "PER") for edge in "BI")]
    texts, spans = zip(*rows, strict=True)
    ids, tags = tokenizer(texts).numpy(), tokenizer.label(texts, spans, labels)

    def batch(chosen):
        width = np.count_nonzero(ids[chosen], axis=1).max()
        return ids[chosen, :width].tolist(), tags[chosen, :width].tolist()

    order = np.concatenate([np.random.default_rng(epoch).permutation(1600) for epoch in range(5)])
    job = {"batches": list(map(batch, order.reshape(-1, 32))), "test": ids[1600:].tolist()}
    table, truth = [], tags[1600:]
    for engine in ("Ours", "fit_ours"), ("`transformers`", "fit_torch"):
        (worker,) = workers([engine], name=MINILM, labels=labels, **job).values()
        worker.run("fit")
        found = np.array(worker.run("predict")["result"])
        worker.close()
        names = [
            [[labels[tag] for tag in row[kept >= 0]] for row, kept in zip(x, truth, strict=True)]
            for x in (truth, found)
        ]
        strict = metrics.f1_score(*names, mode="strict", scheme=scheme.IOB2)
        own = SpanF1(labels)(truth, np.eye(len(labels))[found])
        table.append([engine[0], f"{100 * float(own):.2f}", f"{100 * strict:.2f}"])
    harness.table(["Tagger", "`SpanF1`", "seqeval, strict"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["fit", "embed", "entities", "tagger"])
    parser.add_argument("--data", type=Path, default=harness.HERE.parents[1] / "shared" / "data")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    harness.WORK.mkdir(exist_ok=True)
    globals()[arguments.figure]()
