"""Whole translation models. They use `keras.ops` alone, so they run on every backend."""

from keras_transformer.models.recurrent import RecurrentSeq2Seq
from keras_transformer.models.transformer import Transformer

__all__ = ["RecurrentSeq2Seq", "Transformer"]
