"""LoRA in a `.keras` file."""

from typing import Any

import keras

_KEYS = "lora_a", "lora_b"


class StoresLora:
    """For a `Dense` or an `Embedding`. Keras saves the weight with LoRA's update merged into it.

    Rounding that sum to a few bits would lose most of the update, so a quantised layer stores the
    two factors beside its weight.
    """

    lora_enabled: bool
    quantization_mode: str | None

    def lora_factors(self) -> tuple[keras.Variable, keras.Variable]:
        raise NotImplementedError

    def save_own_variables(self, store: Any) -> None:
        apart = self.lora_enabled and bool(self.quantization_mode)
        self.lora_enabled &= not apart
        try:
            super().save_own_variables(store)  # type: ignore[misc]
        finally:
            self.lora_enabled |= apart
        for key, factor in zip(_KEYS, self.lora_factors() if apart else (), strict=False):
            store[key] = factor

    def load_own_variables(self, store: Any) -> None:
        apart = _KEYS[0] in list(store.keys())
        if apart and not self.lora_enabled:
            raise ValueError("These weights hold LoRA's factors. Call `enable_lora` first.")
        super().load_own_variables(store)  # type: ignore[misc]
        if apart:
            for key, factor in zip(_KEYS, self.lora_factors(), strict=True):
                factor.assign(store[key])
        elif self.lora_enabled:  # Keras has zeroed both factors, and then neither has a gradient
            first, _ = self.lora_factors()
            first.assign(keras.initializers.HeUniform()(first.shape))
