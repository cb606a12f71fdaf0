"""Lets Keras load a file that holds a `Tokenizer`, although that class is imported on first use."""

from typing import Any

import keras


# Importing the real class registers it under the same name, in this one's place.
@keras.saving.register_keras_serializable("keras_transformer", "Tokenizer")
class _NotYetImported:
    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        from keras_transformer.tokenizers.tokenizer import Tokenizer

        return Tokenizer.from_config(config)

    def get_config(self) -> dict[str, Any]:
        return {}
