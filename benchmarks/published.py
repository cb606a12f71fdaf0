"""Published models and their tokenizers, against `transformers`, `tokenizers` and other peers.

It needs PyTorch and `transformers`, which `make test-torch` installs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
from harness import TUNED_ALLOCATOR, Worker

sys.path.insert(0, str(harness.HERE.parent))  # for the tests' texts and checks

LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    "dslim/bert-base-NER": "BertForTokenClassification",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "DistilBertForSequenceClassification"
    ),
    "FacebookAI/roberta-base": "RobertaForMaskedLM",
    "FacebookAI/xlm-roberta-base": "XLMRobertaForMaskedLM",
    "distilbert/distilgpt2": "GPT2LMHeadModel",
    LLAMA: "LlamaForCausalLM",
}
TOKENIZERS = {
    "WordPiece": "sentence-transformers/all-MiniLM-L6-v2",
    "Byte-level BPE": "distilbert/distilgpt2",
    "Unigram": "FacebookAI/xlm-roberta-base",
}
ON_JAX = """
import sys, keras, keras_transformer, numpy
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
numpy.save(sys.argv[1] + "/jax.npy", model.predict_on_batch(numpy.load(sys.argv[1] + "/ids.npy")))
"""


def agreement():
    """The largest error over the outputs' range, in a padded batch of pairs."""
    from keras_transformer import from_pretrained
    from tests.pretrained.test_families import PAIRS, TEXTS, their_outputs

    rows = []
    for name, kind in MODELS.items():
        model, tokenizer = from_pretrained(name)
        ids = tokenizer(TEXTS, PAIRS).numpy()
        expected = their_outputs(name, kind, model, ids)
        with tempfile.TemporaryDirectory() as folder:
            model.save(f"{folder}/model.keras"), np.save(f"{folder}/ids.npy", ids)
            jax = os.environ | {"KERAS_BACKEND": "jax"}
            subprocess.run([sys.executable, "-c", ON_JAX, folder], env=jax, check=True)
            found = model(ids), np.load(f"{folder}/jax.npy")
        rows.append(
            [name, *(f"{np.abs(x - expected).max() / np.ptp(expected):.1e}" for x in found)]
        )
    harness.table(["Checkpoint", "On TensorFlow", "From a `.keras` file, on JAX"], rows)


def tokenizers():
    """On one core, from a list of strings to a list of lists of ids."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import huggingface_hub
    from tokenizers import Tokenizer as Theirs

    from keras_transformer import Tokenizer
    from tests.tokenizers.awkward import awkward_lines, real_lines
    from tests.tokenizers.published import disagreements

    def differing(texts):
        texts = sorted(texts, key=len)  # since offsets are padded
        found = [
            disagreements(ours, theirs, texts[i : i + 2000]) for i in range(0, len(texts), 2000)
        ]
        return " and ".join(str(sum(map(len, kind))) for kind in zip(*found, strict=True))

    def seconds(function, texts):
        start = time.process_time()
        function(texts)
        return time.process_time() - start

    lines, awkward, rows = real_lines(), awkward_lines(10_000, seed=2), []
    sample, long = lines[::10], " ".join(lines[::100])
    for kind, name in TOKENIZERS.items():
        path = huggingface_hub.hf_hub_download(name, "tokenizer.json")
        ours, theirs = Tokenizer.load(path), Theirs.from_file(path)
        row = [kind, differing(lines), differing(awkward)]
        sides = ours.encode, lambda texts: [x.ids for x in theirs.encode_batch_fast(texts)]  # noqa: B023
        own, other = np.median([[seconds(side, sample) for side in sides] for _ in range(3)], 0)
        growth = seconds(ours.encode, [long * 10]) / seconds(ours.encode, [long])
        rows.append([*row, f"{other / own:.2f}×", f"{growth:.1f}×"])
    differ = [
        f"Of {len(x):,} {name} lines, other ids and offsets"
        for name, x in (("real", lines), ("awkward", awkward))
    ]
    harness.table(["Kind", *differ, "Speed", "Time for ten times the text"], rows)


def generate():
    """A prompt of 64 ids, and 128 new ones."""
    import huggingface_hub

    from keras_transformer import export, from_pretrained

    before = harness.memory(os.getpid(), "VmHWM")
    model, tokenizer = from_pretrained(LLAMA)
    added = (harness.memory(os.getpid(), "VmHWM") - before) / (4 * model.count_params())
    print(f"Loading added {added:.2f} times the weights' size to the peak.")
    shutil.rmtree(served := harness.WORK / "published", ignore_errors=True)
    export(model, tokenizer, served)

    texts, names = [" cat" * 64] * 16, tokenizer.piece_names()  # the model does not end this text
    prompts = tokenizer.encode(texts)
    job = {"folder": Path(huggingface_hub.hf_hub_download(LLAMA, "config.json")).parent}
    job |= {"texts": texts, "prompts": prompts, "pieces": [[names[i] for i in x] for x in prompts]}
    job |= {"export": served, "new": 128, "env": TUNED_ALLOCATOR}
    workers = {
        name: Worker("generate_published", engine=engine, peer=peer, **job)
        for name, engine, peer in (
            ("`generate`", "ours", None),
            ("The bare SavedModel", "saved_model", None),
            ("`transformers`", "transformers", None),
            ("KerasHub", "keras_hub", "keras-hub"),
            ("CTranslate2", "ctranslate2", None),
        )
    }
    for rows in (1, len(prompts)):
        answers = harness.by_turns(workers, str(rows), arguments.rounds)
        assert {a["result"] for found in answers.values() for a in found} == {rows * 128}
        rates = {name: [a["result"] / a["seconds"] for a in x] for name, x in answers.items()}
        faster = max(("`transformers`", "KerasHub"), key=lambda name: np.median(rates[name]))
        harness.report(f"{rows} prompts, tokens/s", rates, faster)
    harness.close(workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["agreement", "tokenizers", "generate"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    globals()[arguments.figure]()
