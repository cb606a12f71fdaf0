"""The one search that every model uses, as TensorFlow graph code."""
