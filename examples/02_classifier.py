"""A text classifier from `EncoderBlock`, in a Functional model, as a SavedModel from text to label.

    python examples/02_classifier.py [OUT]

It tells whether a sentence's subject is a person. People appear as objects just as often, so a bag
of words cannot know: the model has to use the order.
"""

import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf

from keras_transformer import Tokenizer, export
from keras_transformer.data import demo
from keras_transformer.layers import EncoderBlock, PositionalEncoding, TokenEmbedding

keras.utils.set_random_seed(0)
texts = [example.source for example in demo.examples(3000)]
labels = np.array([bool({"child", "farmer", "teacher"} & set(t.split()[:3])) for t in texts])
tokenizer = Tokenizer.train(texts, vocabulary_size=500)

inputs = keras.Input((None,), dtype="int32")
x = TokenEmbedding(tokenizer.vocabulary_size, 32)(inputs)  # its padding mask reaches every layer
x = PositionalEncoding()(x)
x = EncoderBlock(intermediate_dim=64, num_heads=4, dropout=0.1)(x)
x = keras.layers.GlobalAveragePooling1D()(x)
model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(x))

model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(
    tokenizer(texts), labels, batch_size=50, epochs=8, validation_split=0.2, verbose=2
)

out = sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()
export(model, tokenizer, out, task="classify", labels=["animal", "person"])

unseen = ["the farmer sees a small dog", "a small dog sees the farmer"]
classifier = tf.saved_model.load(out)
answers = classifier.signatures["serving_default"](text=tf.constant(unseen))
print(f"From {out}:", *(label.decode() for label in answers["label"].numpy()))
print(f"Accuracy on unseen sentences: {history.history['val_accuracy'][-1]:.3f}")
