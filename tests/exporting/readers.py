"""Small models for the tasks that write no text, with answers that a test can tell beforehand."""

import keras
import numpy as np

from keras_transformer import Tokenizer
from keras_transformer.models import EncoderModel
from tests.helpers import scramble

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
_TAG_OF = {"ada": 1, "love": 2, "new": 3, "york": 4, "##lace": 3}
_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *_TAG_OF, "in", "a", "dog", ",", ".", "<", ">", "##s"]


def bert_tokenizer(folder):
    (folder / "vocab.txt").write_text("\n".join(_WORDS))
    return Tokenizer.load(folder / "vocab.txt")


def encoder(task, **options):
    shape = {"num_layers": 1, "hidden_dim": 8, "intermediate_dim": 16, "num_heads": 2}
    shape |= {"activation": "gelu"}
    model = EncoderModel(
        len(_WORDS), task=task, separator_id=3, learned_length=12, **shape, **options
    )
    return scramble(model)


def tagger_by_word():
    """It gives each piece one tag wherever it stands, with the probability 0.6."""
    table = np.log(0.1 + 0.5 * np.eye(5)[[_TAG_OF.get(word, 0) for word in _WORDS]])
    layers = keras.layers.Embedding(*table.shape, weights=[table]), keras.layers.Softmax()
    return keras.Sequential([keras.Input((None,), dtype="int32"), *layers])
