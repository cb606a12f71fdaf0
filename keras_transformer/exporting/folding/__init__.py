"""Blocks as an export runs them: the same `forward`, over weights that were folded together.

This is for speed alone. The tests hold it equal to the layers, which are the code to read.
"""

from keras_transformer.exporting.folding.kernels import fold, foldable
from keras_transformer.exporting.folding.parts import with_kernels

__all__ = ["fold", "foldable", "with_kernels"]
