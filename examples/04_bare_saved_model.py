"""Calling a SavedModel with none of this library's code.

python examples/04_bare_saved_model.py saved_models/multi30k-en-de/4
"""

import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the tokenizer's ops)

model = tf.saved_model.load(sys.argv[1])
text = tf.constant(["A dog runs on the beach."])

print(model.signatures["serving_default"](text=text)["translation"][0].numpy().decode())

found = model.signatures["alternatives"](text=text, n=tf.constant([3]))
for translation, score in zip(found["translation"][0], found["score"][0], strict=True):
    print(f"{score:6.2f}  {translation.numpy().decode()}")
