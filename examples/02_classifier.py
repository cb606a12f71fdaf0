"""A text classifier from `EncoderBlock`, in a Functional model.

It tells whether a sentence's subject is a person. People appear as objects just as often, so a bag
of words cannot know: the model has to use the order.
"""

import keras
import numpy as np

from keras_transformer import Tokenizer
from keras_transformer.data import demo
from keras_transformer.layers import EncoderBlock, PositionalEncoding, TokenEmbedding

keras.utils.set_random_seed(0)
texts = [example.source for example in demo.examples(3000)]
labels = np.array([bool({"child", "farmer", "teacher"} & set(t.split()[:3])) for t in texts])
tokenizer = Tokenizer.train(texts, vocabulary_size=500)
ids = keras.utils.pad_sequences(tokenizer.encode(texts), padding="post")

inputs = keras.Input((None,), dtype="int32")
x = TokenEmbedding(tokenizer.vocabulary_size, 32)(inputs)  # its padding mask reaches every layer
x = PositionalEncoding()(x)
x = EncoderBlock(intermediate_dim=64, num_heads=4, dropout=0.1)(x)
x = keras.layers.GlobalAveragePooling1D()(x)
model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(x))

model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(ids, labels, batch_size=50, epochs=8, validation_split=0.2, verbose=2)
print(f"Accuracy on unseen sentences: {history.history['val_accuracy'][-1]:.3f}")
