"""What makes the layers behave like Keras's own. None of it is about the Transformer."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import keras

from keras_transformer import internals
from keras_transformer._common import Tensor
from keras_transformer.layers import migration, parts
from keras_transformer.layers.kernels.linear import Linear, sibling_initializer
from keras_transformer.layers.kernels.recompute import is_recomputing, recomputed
from keras_transformer.layers.masks import as_mask
from keras_transformer.layers.recording import is_recording
from keras_transformer.layers.wiring import Masked, find_masks
from keras_transformer.refusals import GivesWarnings


class Composite(GivesWarnings, keras.layers.Layer):
    """A layer or model that is made of other layers, and hands masks on."""

    def __init__(self, **kwargs: Any) -> None:
        # Keras's autocast would round ids, positions and masks to half precision with the inputs.
        super().__init__(**{"autocast": False, **kwargs})
        self.supports_masking = True

    def part(self, name: str) -> dict[str, Any]:
        """The arguments that every part takes from its owner."""
        return {"name": name, "dtype": self.dtype_policy, "trainable": self.trainable}

    def require_built(self, method: str) -> None:
        if not self.built:
            raise ValueError(
                f"`{self.name}` has no weights yet. Call or build it before `{method}`."
            )

    def enable_lora(self, rank: int, **options: Any) -> None:
        """Give each projection a trainable update of low rank (Hu et al. 2021). Freeze the rest.

        `options` are those of `keras.layers.Dense.enable_lora`.
        """
        self.require_built("enable_lora")
        parts.enable_lora(self, rank, **options)

    def rematerialized_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if is_recomputing() or is_recording():
            return call
        return (
            partial(recomputed, self) if internals.recomputes(self, call, *args, **kwargs) else call
        )


class CompositeLayer(Composite):
    def quantize(
        self, mode: str | None = None, type_check: bool | None = None, config: Any = None
    ) -> None:
        """Quantise the projections, as `keras.layers.Dense.quantize` does."""
        if type_check is not None:  # only `Model.quantize` passes it, and that visits each part
            raise NotImplementedError(f"`{self.name}` is quantised through its parts.")
        self.require_built("quantize")
        parts.quantize(self, mode, config)

    def arguments(self, *names: str) -> dict[str, Any]:
        """These attributes, as a config holds them."""
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(migration.upgrade(cls, config))

    def get_build_config(self) -> dict[str, Any] | None:
        config = super().get_build_config()
        return config | {"parts": parts.describe(self)} if config else config

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        parts.restore(self, config.get("parts", {}))


class Projections:
    """For a layer with `use_bias`, `kernel_initializer` and `kernel_regularizer`."""

    use_bias: bool
    kernel_initializer: Any
    kernel_regularizer: Any
    part: Callable[[str], dict[str, Any]]

    def linear(self, index: int, name: str, inputs: int, units: int, **options: Any) -> Linear:
        """The layer's `index`-th dense part, built."""
        layer = Linear(
            units,
            use_bias=self.use_bias,
            kernel_initializer=sibling_initializer(self.kernel_initializer, index),
            kernel_regularizer=self.kernel_regularizer,
            **options,
            **self.part(name),
        )
        layer.build((None, inputs))
        return layer


class MaskReader(CompositeLayer):
    """A layer whose result depends on the padding mask.

    Args:
        check_mask: When a Functional model is wired, look for a mask that Keras has dropped.
    """

    masked_inputs: ClassVar[Sequence[Masked]]

    def __init__(self, *, check_mask: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.check_mask = check_mask

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.check_mask and any(map(internals.is_wired, [*args, *kwargs.values()])):
            kwargs |= find_masks(self.name, self.masked_inputs, self.bind(args, kwargs))
        return super().__call__(*args, **kwargs)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument of `call`, by name."""
        parameters = inspect.signature(self.call).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        return defaults | dict(zip(parameters, args, strict=False)) | kwargs

    def hand_on(self, outputs: Tensor, mask: Any) -> Tensor:
        """`outputs` with the mask that this call used, however it was given."""
        return internals.with_mask(outputs, as_mask(mask)) if self.check_mask else outputs

    def sequence_spec(self, call: dict[str, Any]) -> keras.KerasTensor:
        """The symbolic result of a call that keeps the shape and the mask of its `inputs`."""
        outputs = keras.KerasTensor(call["inputs"].shape, self.compute_dtype)
        return self.hand_on(outputs, call["inputs_mask"] if call["mask"] is None else call["mask"])

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> Tensor | None:
        return as_mask(previous_mask)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.arguments("check_mask")
