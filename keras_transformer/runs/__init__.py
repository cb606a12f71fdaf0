"""The run folder: its files, its settings, its checkpoints, and the formats that it once had."""

from keras_transformer.runs.folder import Run, RunFolder
from keras_transformer.runs.vocabulary import Vocabulary

__all__ = ["Run", "RunFolder", "Vocabulary"]
