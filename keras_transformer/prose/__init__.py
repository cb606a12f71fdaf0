"""Sentences and protected spans, in TensorFlow's string ops. Nothing here knows a model."""
