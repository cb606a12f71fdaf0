"""Peer for time to quality: OpenNMT-tf's own runner, on the files of the current folder.

It trains until it is killed. With `until`, it translates instead: with the last checkpoint from
before that time, and with the average of the last eight, which is its default.
"""

from pathlib import Path

import opennmt
import opennmt_model
import protocol
import pyonmttok

job = protocol.job()
CONFIG = {
    "model_dir": "run",
    "data": {
        "train_features_file": "train.en.pieces",
        "train_labels_file": "train.de.pieces",
        "source_vocabulary": "vocabulary",
        "target_vocabulary": "vocabulary",
    },
    "params": {
        "optimizer": "Adam",
        "optimizer_params": {"beta_1": 0.9, "beta_2": 0.98},
        "learning_rate": job["learning_rate"],
        "decay_type": "InvSqrtDecay",
        "decay_params": {"warmup_steps": 500},
        "length_penalty": 0.6,
    },
    "train": {
        "batch_size": 2240,
        "effective_batch_size": None,
        "save_checkpoints_steps": 100,
        "keep_checkpoint_max": 1000,
    },
}


def runner():
    model = opennmt_model.transformer(job["shape"])
    return opennmt.Runner(model, CONFIG, auto_config=True, seed=0)


def train():
    learner = pyonmttok.SentencePieceLearner(keep_vocab=True, vocab_size=8000, model_type="bpe")
    learner.ingest_file("train.en")
    learner.ingest_file("train.de")
    learner.learn("pieces")
    vocabulary = opennmt.data.Vocab(special_tokens=["<blank>", "<s>", "</s>"])
    vocabulary.load("pieces.vocab", file_format="sentencepiece")
    vocabulary.serialize("vocabulary")
    tokenizer = pyonmttok.Tokenizer("none", sp_model_path="pieces.model")
    for name in ("train.en", "train.de", "val.en"):
        tokenizer.tokenize_file(name, f"{name}.pieces")
    runner().train()


def translate(until):
    written = sorted((path.stat().st_mtime, path) for path in Path("run").glob("ckpt-*.index"))
    checkpoints = [str(path.with_suffix("")) for time, path in written if time <= until]
    average = runner().average_checkpoints("average", checkpoint_paths=checkpoints[-8:])
    tokenizer = pyonmttok.Tokenizer("none", sp_model_path="pieces.model")
    for name, checkpoint in {"last": checkpoints[-1], "average": average}.items():
        runner().infer("val.en.pieces", f"{name}.pieces", checkpoint_path=checkpoint)
        tokenizer.detokenize_file(f"{name}.pieces", f"{name}.out")


if "until" in job:
    translate(job["until"])
else:
    train()
