"""Search by meaning, with MiniLM as a SavedModel from text to sentence vectors.

python examples/13_search.py OUT
"""

import sys

import numpy as np
import tensorflow as tf

from keras_transformer import export, from_pretrained

export(*from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), sys.argv[1])
served = tf.saved_model.load(sys.argv[1])


def embed(texts: list[str]) -> np.ndarray:
    return served.signatures["serving_default"](text=tf.constant(texts))["embedding"].numpy()


pages = ["Resetting your password", "Delivery times and costs", "How to return an item"]
vectors = embed(pages)  # each has length 1, so a dot product is a cosine
for query in ("I cannot log in", "When will my parcel arrive?", "I want to send these shoes back"):
    print(f"{query} -> {pages[np.argmax(vectors @ embed([query])[0])]}")
