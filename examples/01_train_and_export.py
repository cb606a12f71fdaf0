"""From pairs of strings, through `compile` and `fit`, to a SavedModel that translates.

python examples/01_train_and_export.py OUT
"""

import sys

import keras

from keras_transformer import Tokenizer, Translator, export, make_dataset
from keras_transformer.data import demo
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from keras_transformer.schedules import WarmupSchedule

keras.utils.set_random_seed(0)
*pairs, unseen = [(example.source, example.target) for example in demo.examples(4000)]

tokenizer = Tokenizer.train([text for pair in pairs for text in pair], vocabulary_size=600)
model = Transformer.from_preset("tiny", tokenizer.vocabulary_size, num_layers=1, hidden_dim=64)
model.compile(keras.optimizers.Adam(WarmupSchedule(64, warmup_steps=200)), LabelSmoothingLoss())
model.fit(make_dataset(pairs, tokenizer, batch_tokens=512), epochs=12, shuffle=False, verbose=2)

export(model, tokenizer, sys.argv[1], prose=True)
print("Source:     ", unseen[0])
print("Reference:  ", unseen[1])
print("Translation:", Translator.load(sys.argv[1]).translate([unseen[0]])[0])
