"""What the workers share. Peers run this in their own environments, so it imports none of ours."""

import json
import os
import statistics
import sys
import time
from pathlib import Path


def job():
    """The worker's settings, which `harness.Worker` passes as one JSON argument."""
    return json.loads(sys.argv[1])


def serve(**tasks):
    """Run each task that standard input names, and answer with its result, time and memory."""
    with os.fdopen(int(os.environ["BENCH_ANSWERS"]), "w") as answers:
        for line in sys.stdin:
            start = time.perf_counter()
            result = tasks[line.strip()]()
            seconds = time.perf_counter() - start
            answer = {"result": result, "seconds": seconds, "peak_bytes": peak_bytes()}
            print(json.dumps(answer), file=answers, flush=True)


def peak_bytes():
    """This process's own peak. `ru_maxrss` would start from its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def read_lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def spread(items, count):
    """`count` items, evenly spaced."""
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def one_by_one(translate, lines):
    """The median seconds to translate one sentence."""
    times = []
    for line in spread(lines, 60):
        start = time.perf_counter()
        translate([line])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def pad(rows, length=None):
    import numpy as np

    length = length or max(map(len, rows))
    return np.array([row + [0] * (length - len(row)) for row in rows], "int32")


def translation_batch(pairs, length=None):
    """`(source, target, labels)`."""
    sources, targets = zip(*pairs, strict=True)
    return pad(sources, length), pad([[2, *t[:-1]] for t in targets], length), pad(targets, length)


def sorted_batches(path, steps, tokens=2240):
    """`steps` batches, spread over a corpus sorted by length."""
    pairs = json.loads(Path(path).read_text())
    pairs.sort(key=lambda pair: (len(pair[1]), len(pair[0])))
    batches = [[]]
    for pair in pairs:
        if (len(batches[-1]) + 1) * len(pair[1]) > tokens:
            batches.append([])
        batches[-1].append(pair)
    return [translation_batch(batch) for batch in spread(batches, steps)]


def write_batches(path, batches):
    Path(path).write_text(json.dumps([[x.tolist() for x in batch] for batch in batches]))


def read_batches(path):
    import numpy as np

    return [[np.array(x, "int32") for x in batch] for batch in json.loads(Path(path).read_text())]


def as_inputs(arrays):
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def as_dataset(batches):
    """A batch ends in its labels. `from_generator` would undo the allocator's settings."""
    import tensorflow as tf

    def restore(*parts):
        *inputs, labels = (x.to_tensor() if isinstance(x, tf.RaggedTensor) else x for x in parts)
        return as_inputs(inputs), labels

    sides = [tf.ragged.stack([tf.constant(x) for x in side]) for side in zip(*batches, strict=True)]
    options = tf.data.Options()
    options.autotune.enabled = False  # or the end of each `fit` would wait for its thread to wake
    dataset = tf.data.Dataset.from_tensor_slices(tuple(sides)).map(restore)
    return dataset.cache().with_options(options)


def prompts(job, rows):
    """Random prompts, with no special id."""
    import numpy as np

    return np.random.default_rng(0).integers(4, job["vocabulary_size"], (rows, job["prompt"]))
