"""What makes the layers behave like Keras's own. None of it is about the Transformer."""
