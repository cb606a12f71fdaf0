"""`Prose` round a translator that needs no model."""

import re
import string

import numpy as np
import tensorflow as tf

from keras_transformer import Tokenizer
from keras_transformer.prose.answers import Found
from keras_transformer.prose.clauses import Lengths
from keras_transformer.prose.handling import Prose

LENGTHS = Lengths(usual=40, longest=120)
# Every character is a piece. There are no curly quotes, braces, "€" or "ö".
ALPHABET = string.ascii_letters + string.digits + ".,;:!?'\"()-/<>%&$_é" + "犬猫走る寝。，"


class Fake:
    """Translates by `self.rewrite`, and attends from each word to the same word in the source."""

    def __init__(self):
        lines = [" ".join(ALPHABET), "abcdefghijklmnopqrstuvwxyz " * 3, ">>deu<< " * 3]
        tokenizer = Tokenizer.train(lines, 260 + len(ALPHABET) + 12)
        self._prose = Prose(tokenizer, tokenizer, LENGTHS, _attend)
        strings = tf.TensorSpec([None], tf.string)
        self._run = tf.function(self._graph, input_signature=[strings, strings], autograph=False)

    def __call__(self, text, rewrite=str, prefix=""):
        return self.all([text], rewrite, [prefix]).translation[0, 0].decode()

    def all(self, texts, rewrite=str, prefixes=None):
        """`rewrite` gives a sentence's translation, or a list of `(translation, score)`."""
        self.rewrite = rewrite
        found = self._run(np.array(texts, object), np.array(prefixes or [""] * len(texts), object))
        return Found(*(values.numpy() for values in found))

    def read(self, text):
        """The sentences that the model is shown."""
        self(text)
        return self.sources

    def _graph(self, texts, prefixes):
        def translate(sentences):
            inputs = [sentences.source, sentences.prefix, *sentences.required]
            found = tf.numpy_function(self._translate, inputs, [tf.string, tf.float32, tf.bool])
            return Found(*(tf.ensure_shape(values, [None, None]) for values in found))

        return self._prose(texts, prefixes, translate)

    def _translate(self, sources, prefixes, phrases, exact, after):
        self.sources = [source.decode() for source in sources]
        self.prefixes = [prefix.decode() for prefix in prefixes]
        self.phrases = [[phrase.decode() for phrase in row if phrase] for row in phrases]
        self.after = after.tolist()
        answers = [self.rewrite(source) for source in self.sources]
        answers = [[(each, -1.0)] if isinstance(each, str) else each for each in answers]
        shape = len(answers), len(answers[0]) if answers else 1
        texts = np.array([text.encode() for row in answers for text, _ in row], object)
        scores = np.array([score for row in answers for _, score in row], np.float32)
        return texts.reshape(shape), scores.reshape(shape), np.zeros(shape, bool)


def _attend(source, target):
    return tf.cast(tf.strings.lower(target)[:, None] == tf.strings.lower(source), tf.float32)


def backwards(sentence):
    """The words in the opposite order, and the final punctuation where it was."""
    words, stop = re.fullmatch(r"(.*?)([.!?]*)", sentence).groups()
    return " ".join(words.split()[::-1]) + stop


def bracketed(sentence):
    return f"[{sentence}]"
