"""The text-to-text graph, its exports, and `Translator`, which calls it."""
