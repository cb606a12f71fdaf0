"""The Transformer of "Attention Is All You Need", for Keras.

Importing the package registers its classes, so `keras.saving.load_model` can find them. The names
below need TensorFlow and tensorflow-text, and are imported when first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_transformer import layers, losses, metrics, models, optimizers, schedules
from keras_transformer.models.attention_maps import attention_scores
from keras_transformer.optimizers import make_optimizer
from keras_transformer.support.process import tune_process
from keras_transformer.tokenizers import registration as _registration  # noqa: F401

if TYPE_CHECKING:
    from keras_transformer.data.batches import make_dataset
    from keras_transformer.exporting.saved_model import export
    from keras_transformer.generation.beam_search import beam_search
    from keras_transformer.generation.generate import generate
    from keras_transformer.tokenizers.tokenizer import Tokenizer
    from keras_transformer.training.growth import grow_vocabulary
    from keras_transformer.training.run import train
    from keras_transformer.translation.translator import Translation, Translator

_LAZY = {
    "Tokenizer": "tokenizers.tokenizer",
    "Translation": "translation.translator",
    "Translator": "translation.translator",
    "beam_search": "generation.beam_search",
    "export": "exporting.saved_model",
    "grow_vocabulary": "training.growth",
    "generate": "generation.generate",
    "make_dataset": "data.batches",
    "train": "training.run",
}

__all__ = [
    "Tokenizer",
    "Translation",
    "Translator",
    "attention_scores",
    "beam_search",
    "export",
    "generate",
    "grow_vocabulary",
    "layers",
    "losses",
    "make_dataset",
    "make_optimizer",
    "metrics",
    "models",
    "optimizers",
    "schedules",
    "train",
    "tune_process",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
