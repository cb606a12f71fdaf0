"""How a layer treats padding, kept with its weights."""

from typing import Any

from keras_transformer.compat.configs import masking_of_weights
from keras_transformer.support.common import Masking


class StoresMasking:
    """A user's subclassed model makes its layers anew when it loads, so no config reaches them."""

    masking = Masking.STRICT

    @property
    def is_strict(self) -> bool:
        return self.masking == Masking.STRICT

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)  # type: ignore[misc]
        store["masking"] = int(self.masking)

    def load_own_variables(self, store: Any) -> None:
        variables = {key: store[key] for key in list(store.keys()) if key.isdigit()}
        super().load_own_variables(variables)  # type: ignore[misc]
        self.masking = min(self.masking, masking_of_weights(store))
