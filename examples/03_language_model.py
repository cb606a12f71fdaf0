"""A small GPT: a language model that learns from plain texts, and continues a prompt."""

import keras

from keras_transformer import Tokenizer, generate, make_dataset, make_optimizer
from keras_transformer.data import demo
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity
from keras_transformer.models import LanguageModel

keras.utils.set_random_seed(0)
texts = [example.source for example in demo.examples(3000)]
tokenizer = Tokenizer.train(texts, vocabulary_size=500)
dataset = make_dataset(texts, tokenizer, batch_tokens=640)

shape = {"num_layers": 2, "hidden_dim": 32, "num_heads": 4, "intermediate_dim": 64}
model = LanguageModel(tokenizer.vocabulary_size, **shape, positions="rotary", dropout=0.0)
optimizer = make_optimizer(model, total_steps=6 * len(dataset), learning_rate=0.02, warmup_steps=20)
model.compile(optimizer, LabelSmoothingLoss(0.0), metrics=[Perplexity()])
model.fit(dataset, epochs=6, shuffle=False, verbose=2)

# A prompt begins with the start id. Here that is all of it, so each row is a new sentence.
ids = generate(model, [[tokenizer.start_id]] * 5, max_length=16, top_p=0.9, seed=0)
print(*tokenizer.decode(ids), sep="\n")
