"""Whole models. They use `keras.ops` alone, so they run on every backend."""

from keras_transformer.models.encoder import EncoderModel
from keras_transformer.models.language import LanguageModel
from keras_transformer.models.recurrent import RecurrentSeq2Seq
from keras_transformer.models.transformer import Transformer

__all__ = ["EncoderModel", "LanguageModel", "RecurrentSeq2Seq", "Transformer"]
