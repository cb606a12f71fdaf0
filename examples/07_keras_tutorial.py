"""The job of Keras's translation tutorial: `TextVectorization`, a Functional model, a SavedModel.

    python examples/07_keras_tutorial.py OUT [PAIRS]

PAIRS is a table such as the tutorial's spa.txt. Without it, this learns a generated language.
"""

import random
import sys

import keras

from keras_transformer import Tokenizer, Translator, export, make_optimizer
from keras_transformer.data import demo, read_pairs
from keras_transformer.layers import Decoder, Encoder, TokenEmbedding
from keras_transformer.losses import LabelSmoothingLoss

WIDTH, EPOCHS, BATCH_SIZE = 64, 8, 64

keras.utils.set_random_seed(0)
pairs = list(read_pairs(sys.argv[2])) if sys.argv[2:] else [e[:2] for e in demo.examples(4000)]
random.shuffle(pairs)
unseen = pairs.pop()
sources, targets = [pair[0] for pair in pairs], [f"sos {pair[1]} eos" for pair in pairs]

source_words, target_words = (keras.layers.TextVectorization(max_tokens=15000) for _ in range(2))
source_words.adapt(sources)
target_words.adapt(targets)
source_ids, target_ids = source_words(sources), target_words(targets)

source = keras.Input((None,), dtype="int32", name="encoder_inputs")
target = keras.Input((None,), dtype="int32", name="decoder_inputs")
options = {"positions": "sinusoidal", "normalize_first": True, "dropout": 0.1}
x = TokenEmbedding(source_words.vocabulary_size(), WIDTH)(source)
y = TokenEmbedding(target_words.vocabulary_size(), WIDTH)(target)
y = Decoder(1, 4 * WIDTH, 4, **options)(y, Encoder(1, 4 * WIDTH, 4, **options)(x))
model = keras.Model([source, target], keras.layers.Dense(target_words.vocabulary_size())(y))

steps = EPOCHS * len(pairs) // BATCH_SIZE
model.compile(make_optimizer(model, steps, warmup_steps=50), LabelSmoothingLoss(ignore_class=0))
model.fit([source_ids, target_ids[:, :-1]], target_ids[:, 1:], BATCH_SIZE, EPOCHS, verbose=2)

tokenizer = Tokenizer.from_keras(source_words)
target_tokenizer = Tokenizer.from_keras(target_words, start="sos", end="eos")
export(model, tokenizer, sys.argv[1], target_tokenizer, prose=True)
print("Source:     ", unseen[0])
print("Reference:  ", unseen[1])
print("Translation:", Translator.load(sys.argv[1]).translate([unseen[0]])[0])
