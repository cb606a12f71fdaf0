"""Published checkpoints, as ordinary Keras models and tokenizers."""
