"""The `keras-transformer` command. It stands beside the library so that `--help` needs no Keras."""
