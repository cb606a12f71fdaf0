"""Our training: as the command line runs it, or as a user's own `compile` and `fit` do."""

import protocol

from keras_transformer_cli import process

job = protocol.job()
if job["command_line"]:
    process.tune_for_training()

import itertools
import timeit
from pathlib import Path

import keras
import tensorflow as tf
from by_hand import functional_model

from keras_transformer import runs, tune_process
from keras_transformer.data import multi30k
from keras_transformer.data.batches import Batches
from keras_transformer.data.shards import Shards
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from keras_transformer.runs.settings import resolve
from keras_transformer.training.devices import find_cluster
from keras_transformer.training.run import make_trainer

if job["command_line"] or job.get("tuned"):
    tune_process("train")
vocabulary = runs.RunFolder(Path(job["run"])).read_vocabulary()
pairs, by_hand = multi30k.read(Path(job["data"]), "train"), job.get("by_hand", False)
shards = Shards(pairs, vocabulary.tokenizers, packed=not by_hand, max_length=256)
if job["command_line"]:
    settings = resolve(job["preset"], {"batch_tokens": 2240})
    model, batches = make_trainer(settings, vocabulary, None, shards, find_cluster())
else:
    batches = Batches(shards, 2240, seed=0)
    model = (
        functional_model(**job["shape"])
        if by_hand
        else Transformer.from_preset(job["preset"], 8000)
    )
    model.compile(keras.optimizers.Adam(1e-4), LabelSmoothingLoss())
labels = [labels for _, labels in batches.epoch(0)]
by_length = sorted(range(len(labels)), key=lambda step: labels[step].shape[1])
chosen = protocol.spread(by_length, job["steps"])
dataset = batches.as_dataset(itertools.repeat(0), chosen)


def train():
    model.fit(dataset, shuffle=False, verbose=0)
    return sum(int((labels[step] > 0).sum()) for step in chosen)


def peak():
    """The best rate of large float32 matrix products, in operations a second."""
    x = tf.ones((2048, 2048))
    return 2 * 2048**3 / min(timeit.repeat(lambda: x @ x, number=1, repeat=12))


protocol.serve(train=train, peak=peak, dtype=lambda: getattr(model, "model", model).compute_dtype)
