"""One library's Functional model, on each route that a user takes. The process sets nothing."""

import functools
import tempfile

import functional
import keras
import numpy as np
import protocol
import tensorflow as tf
from stock_layers import Hub, Stock

job = protocol.job()
if job["library"] == "by hand":
    from by_hand import ByHand as Parts
elif job["library"] == "ours":
    from our_layers import Ours as Parts
else:
    Parts = {"keras": Stock, "keras-hub": Hub}[job["library"]]

parts = Parts(**job["shape"])
model = getattr(functional, job["model"])(parts)
loss = parts.loss(has_padding=job["model"] != "classifier")
model.compile(keras.optimizers.Adam(1e-4), loss, jit_compile=job["xla"])
batches = protocol.read_batches(job["batches"])
dataset = protocol.as_dataset(batches)
texts = dataset.map(lambda x, _: (x,)).cache()
tokens = sum(int(np.count_nonzero(batch[-2])) for batch in batches)
folder = tempfile.TemporaryDirectory()


def fit():
    model.fit(dataset, verbose=0, shuffle=False)
    return tokens


def predict():
    if job["model"] == "classifier":
        model.predict(texts, verbose=0)
    else:  # `predict` cannot join logits of different lengths
        for *inputs, _ in batches:
            model.predict_on_batch(protocol.as_inputs(inputs))
    return tokens


@functools.cache
def exported():
    model.export(folder.name, verbose=False)
    return tf.saved_model.load(folder.name)


def saved_model():
    for *inputs, _ in batches:
        exported().serve(protocol.as_inputs(inputs)).numpy()
    return tokens


def eager():
    """The first text by itself, ten times."""
    row = [x[:1, : np.count_nonzero(x[0])] for x in batches[0][:-1]]
    for _ in range(10):
        model(protocol.as_inputs(row)).numpy()
    return 10 * row[-1].size


protocol.serve(fit=fit, predict=predict, saved_model=saved_model, eager=eager, wait=lambda: None)
