"""The Transformer of "Attention Is All You Need", for Keras.

Importing the package registers its classes, so `keras.saving.load_model` can find them. The names
below need TensorFlow and tensorflow-text, and are imported when first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_transformer import layers, losses, metrics, models, optimizers, schedules
from keras_transformer.lora import enable_lora, load_lora, merge_lora, save_lora
from keras_transformer.models.attention_maps import attention_scores
from keras_transformer.optimizers import make_optimizer
from keras_transformer.support.process import tune_process
from keras_transformer.tokenizers import registration as _registration  # noqa: F401

if TYPE_CHECKING:
    from keras_transformer.data.batches import make_dataset
    from keras_transformer.exporting.export import export
    from keras_transformer.generation.beam_search import beam_search
    from keras_transformer.generation.generate import generate, stream
    from keras_transformer.pretrained.loading import from_pretrained
    from keras_transformer.tokenizers.tokenizer import Tokenizer
    from keras_transformer.training.growth import grow_vocabulary
    from keras_transformer.training.run import train
    from keras_transformer.translation.translator import Translation, Translator

_LAZY = {
    "Tokenizer": "tokenizers.tokenizer",
    "Translation": "translation.translator",
    "Translator": "translation.translator",
    "beam_search": "generation.beam_search",
    "export": "exporting.export",
    "from_pretrained": "pretrained.loading",
    "stream": "generation.generate",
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
    "enable_lora",
    "export",
    "from_pretrained",
    "generate",
    "grow_vocabulary",
    "layers",
    "load_lora",
    "losses",
    "make_dataset",
    "make_optimizer",
    "merge_lora",
    "metrics",
    "models",
    "optimizers",
    "save_lora",
    "schedules",
    "stream",
    "train",
    "tune_process",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name in ("huggingface_hub", "safetensors"):
            error.add_note('Install it with: pip install "keras-transformer-nmt[pretrained]"')
        raise
