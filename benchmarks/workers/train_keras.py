"""Training peers: a pre-norm Transformer from stock Keras layers, or from KerasHub's."""

import functional
import keras
import protocol
from stock_layers import Hub, Stock

job = protocol.job()
keras.mixed_precision.set_global_policy(job.get("precision", "float32"))
parts = (Hub if job.get("hub") else Stock)(**job["shape"])
model = functional.translator(parts)
model.compile(keras.optimizers.Adam(1e-4), parts.loss(has_padding=True))
batches = protocol.sorted_batches(job["ids"], job["steps"])
dataset = protocol.as_dataset(batches)


def train():
    model.fit(dataset, verbose=0, shuffle=False)
    return sum(int((labels > 0).sum()) for *_, labels in batches)


protocol.serve(train=train, parameters=model.count_params)
