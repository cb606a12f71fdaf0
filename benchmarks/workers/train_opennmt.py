"""Training peer: OpenNMT-tf's Transformer, through the step that its own trainer runs."""

import tempfile
from pathlib import Path

import opennmt_model
import protocol
import tensorflow as tf

job = protocol.job()
shape = job["shape"]
model = opennmt_model.transformer(shape)
folder = tempfile.TemporaryDirectory()
vocabulary = Path(folder.name, "vocabulary")  # OpenNMT adds an id for unknown words
vocabulary.write_text("".join(f"{i}\n" for i in range(shape["vocabulary_size"] - 1)))
model.initialize(
    {"source_vocabulary": str(vocabulary), "target_vocabulary": str(vocabulary)},
    params={"label_smoothing": 0.1, "average_loss_in_time": True},
)
optimizer = tf.keras.optimizers.legacy.Adam(1e-4)
model.create_variables(optimizer)
ids, length = tf.TensorSpec((None, None), tf.int64), tf.TensorSpec((None,), tf.int32)


@tf.function(input_signature=[ids, length, ids, ids, length])
def step(source, source_length, target, labels, target_length):
    features = {"ids": source, "length": source_length}
    return model.train(
        features, {"ids": target, "ids_out": labels, "length": target_length}, optimizer
    )


batches = [
    (
        tf.cast(s, tf.int64),
        (s > 0).sum(1, "int32"),
        tf.cast(t, tf.int64),
        tf.cast(y, tf.int64),
        (y > 0).sum(1, "int32"),
    )
    for s, t, y in protocol.sorted_batches(job["ids"], job["steps"])
]


def train():
    for batch in batches:
        step(*batch).numpy()
    return sum(int(batch[-1].sum()) for batch in batches)


protocol.serve(train=train, parameters=model.count_params)
