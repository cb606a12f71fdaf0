"""Reading a number from an image: a convolutional encoder, our `Decoder`, and a SavedModel.

python examples/08_digit_reader.py OUT
"""

import random
import sys

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFont

from keras_transformer import Tokenizer, export, make_optimizer
from keras_transformer.layers import Decoder, PositionalEncoding, TokenEmbedding
from keras_transformer.losses import LabelSmoothingLoss

COLUMNS, ROWS, WIDTH = 56, 16, 48
EPOCHS, BATCH_SIZE = 4, 50
FONTS = [ImageFont.load_default(size) for size in (11, 12, 13, 14)]


def draw(count):
    """Noisy images of one to five digits, as sequences of columns, and their texts."""
    texts = ["".join(random.choices("0123456789", k=random.randint(1, 5))) for _ in range(count)]
    images = [Image.new("L", (COLUMNS, ROWS)) for _ in texts]
    for image, text in zip(images, texts, strict=True):
        corner = random.randint(0, 12), random.randint(-1, 1)
        ImageDraw.Draw(image).text(corner, text, 255, random.choice(FONTS))
    columns = np.stack(images).transpose(0, 2, 1) / 255
    return (columns + np.random.normal(0, 0.1, columns.shape)).astype("float32"), texts


keras.utils.set_random_seed(0)
characters = keras.layers.TextVectorization(
    standardize=None, split="character", vocabulary=list("<>0123456789")
)
tokenizer = Tokenizer.from_keras(characters, start="<", end=">")
images, texts = draw(10_000)
ids = characters([f"<{text}>" for text in texts])

image, target = keras.Input((COLUMNS, ROWS)), keras.Input((None,), dtype="int32")
x = keras.layers.Conv1D(WIDTH, 5, strides=2, padding="same", activation="relu")(image)
x = keras.layers.Conv1D(WIDTH, 5, strides=2, padding="same", activation="relu")(x)
memory = PositionalEncoding()(keras.layers.LayerNormalization()(x))  # (B, 14, WIDTH)
decoder = Decoder(2, 2 * WIDTH, 4, positions="sinusoidal", normalize_first=True)
y = decoder(TokenEmbedding(tokenizer.vocabulary_size, WIDTH)(target), memory)
model = keras.Model((image, target), keras.layers.Dense(tokenizer.vocabulary_size)(y))

optimizer = make_optimizer(model, EPOCHS * len(texts) // BATCH_SIZE, warmup_steps=50)
model.compile(optimizer, LabelSmoothingLoss(ignore_class=0))
model.fit((images, ids[:, :-1]), ids[:, 1:], BATCH_SIZE, EPOCHS, verbose=2)
export(model, tokenizer, sys.argv[1])

images, texts = draw(1000)
reader = tf.saved_model.load(sys.argv[1])
read = reader.signatures["serving_default"](features=tf.constant(images))["translation"]
print(f"Share of unseen images read right: {np.mean(read.numpy().astype(str) == texts):.3f}")
