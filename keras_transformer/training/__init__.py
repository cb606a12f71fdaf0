"""A run, from pairs to a SavedModel."""
