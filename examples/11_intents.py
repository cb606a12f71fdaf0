"""Fine-tune MiniLM to tell a question's intent, and export it as a SavedModel from text to label.

    python examples/11_intents.py TRAIN.csv TEST.csv OUT

Each file has the columns `text` and `category`, as those of Banking77 do. It may be gzipped.
"""

import csv
import math
import sys

import numpy as np
import tensorflow as tf
from xopen import xopen

from keras_transformer import export, from_pretrained, make_optimizer
from keras_transformer.losses import LabelSmoothingLoss

train, test = (list(csv.DictReader(xopen(path, newline=""))) for path in sys.argv[1:3])
labels = sorted({row["category"] for row in train})
name = "sentence-transformers/all-MiniLM-L6-v2"
model, tokenizer = from_pretrained(name, task="classify", labels=labels)

ids = tokenizer([row["text"] for row in train], max_length=model.max_length)
classes = np.array([labels.index(row["category"]) for row in train])
model.compile(make_optimizer(model, 5 * math.ceil(len(train) / 32)), LabelSmoothingLoss())
model.fit(ids, classes, batch_size=32, epochs=5, verbose=2)
export(model, tokenizer, sys.argv[3])

served = tf.saved_model.load(sys.argv[3])
found = served.signatures["serving_default"](text=tf.constant([row["text"] for row in test]))
print("Accuracy:", np.mean(found["label"] == [row["category"] for row in test]))
