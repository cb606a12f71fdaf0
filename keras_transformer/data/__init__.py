"""From files to pairs, from text to ids, and from pairs to batches."""

from keras_transformer.data.formats import read_pairs
from keras_transformer.data.lines import read_aligned
from keras_transformer.data.pairs import PairStream
from keras_transformer.data.tables import read_table

__all__ = ["PairStream", "read_aligned", "read_pairs", "read_table"]
