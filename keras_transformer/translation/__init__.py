"""Loading a stored model, and `Translator`, which calls it."""
