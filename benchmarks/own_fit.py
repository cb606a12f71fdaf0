"""A user's own script: `tiny`, `make_optimizer` and 8 epochs of `fit` on Multi30k. Prints BLEU."""

import argparse
from pathlib import Path

import keras

from keras_transformer import Tokenizer, make_dataset, make_optimizer, tune_process
from keras_transformer.callbacks import BLEU
from keras_transformer.data import multi30k
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer

EPOCHS = 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, help="a new folder, for the model and its tokenizer")
parser.add_argument("--data-dir", type=Path)
arguments = parser.parse_args()
arguments.out.mkdir(parents=True)
data = arguments.data_dir or multi30k.download()

tune_process()
keras.utils.set_random_seed(0)
pairs = list(multi30k.read(data, "train"))
tokenizer = Tokenizer.train([text for pair in pairs for text in pair])
dataset = make_dataset(pairs, tokenizer)
model = Transformer.from_preset("tiny", tokenizer.vocabulary_size)
model.compile(make_optimizer(model, EPOCHS * len(dataset)), LabelSmoothingLoss())
validation = BLEU(multi30k.read(data, "val"), tokenizer)
model.fit(dataset, epochs=EPOCHS, callbacks=[validation], shuffle=False, verbose=2)
model.save(arguments.out / "model.keras")
tokenizer.save(arguments.out / "tokenizer.model")

test = BLEU(multi30k.read(data, "test_2016_flickr"), tokenizer)
test.set_model(model)
print(f"Cased BLEU on test2016: {test.score():.2f}")
