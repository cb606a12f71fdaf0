"""A decoder-only language model, which samples a token at a time with the key/value cache."""

import keras
import numpy as np

from keras_transformer import Tokenizer
from keras_transformer.data import demo
from keras_transformer.layers import DecoderBlock, TokenEmbedding
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.metrics import Perplexity


class LanguageModel(keras.Model):
    def __init__(self, vocabulary_size):
        super().__init__()
        self.embedding = TokenEmbedding(vocabulary_size, 32)
        self.blocks = [DecoderBlock(64, 4, positions="rotary") for _ in range(2)]

    def call(self, ids):
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x)  # with no memory to attend to, it has only causal self-attention
        return self.embedding.logits(x)

    def sample(self, start_id, count, length):
        tokens = [np.full(count, start_id)]
        caches = [block.empty_cache(count) for block in self.blocks]
        for position in range(length):
            x = self.embedding(tokens[-1])  # (count, D): the caches stand for the earlier tokens
            for index, block in enumerate(self.blocks):
                x, caches[index] = block.decode_step(x, position, caches[index])
            choice = keras.random.categorical(self.embedding.logits(x), 1)
            tokens.append(keras.ops.convert_to_numpy(choice)[:, 0])
        return np.stack(tokens[1:], axis=1)


keras.utils.set_random_seed(0)
texts = [example.source for example in demo.examples(3000)]
tokenizer = Tokenizer.train(texts, vocabulary_size=500)
ids = [[tokenizer.start_id, *row] for row in tokenizer.encode(texts)]
ids = keras.utils.pad_sequences(ids, padding="post")

model = LanguageModel(tokenizer.vocabulary_size)
model.compile(keras.optimizers.Adam(1e-2), LabelSmoothingLoss(0.0), metrics=[Perplexity()])
model.fit(ids[:, :-1], ids[:, 1:], batch_size=50, epochs=6, verbose=2)
print(*tokenizer.decode(model.sample(tokenizer.start_id, count=5, length=16)), sep="\n")
