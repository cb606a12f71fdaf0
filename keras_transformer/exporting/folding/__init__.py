"""A model as an export searches it: the same logits from half the ops, and no work for padding.

This is for speed alone. The tests hold it equal to the layers, which are the code to read.
"""

from keras_transformer.exporting.folding.models import fold, other_weights, with_kernels
from keras_transformer.exporting.folding.verifying import require_same_logits

__all__ = ["fold", "other_weights", "require_same_logits", "with_kernels"]
