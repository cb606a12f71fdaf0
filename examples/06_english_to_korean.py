"""English to Korean, and a picture of what the decoder attends to.

    python examples/06_english_to_korean.py kor.txt OUT [EPOCHS]

kor.txt is the English-Korean file of Tatoeba (tatoeba.org, CC BY 2.0 FR). Its few thousand pairs
are too few for a good translator, but enough to see the verb move to the end.
"""

import sys
from pathlib import Path

import keras
import numpy as np

from keras_transformer import Tokenizer, beam_search, plots, train
from keras_transformer.data import read_table

out, epochs = Path(sys.argv[2]), sys.argv[3] if len(sys.argv) > 3 else 30
settings = {"epochs": epochs, "num_layers": 2, "vocabulary_size": 3000, "batch_tokens": 896}
train(read_table(sys.argv[1]), out, settings=settings)

model = keras.saving.load_model(out / "model.keras")
tokenizer = Tokenizer.load(out / "tokenizer.model")
source = tokenizer.encode("Tom is reading a book.")
target = beam_search(model, [source])[0][0].numpy().tolist()
print(tokenizer.decode(target))

inputs = np.array([source]), np.array([[tokenizer.start_id, *target[:-1]]])
_, weights = model(inputs, return_attention_scores=True)
rows, columns = ([tokenizer.decode([i]) for i in ids[:-1]] + ["</s>"] for ids in (target, source))
plots.plot_attention(weights["cross"][-1][0], rows, columns).savefig(out / "attention.png")
