"""A run's settings: the recipe, the presets, and the flat keys that change either."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import Field, PositiveInt

from keras_transformer.errors import InputError
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.models.base import TranslationModel

_Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Recipe(pydantic.BaseModel, frozen=True, extra="forbid"):
    """How to train; docs/settings.md explains each setting.

    A run that was stored before a setting existed gets its default, so that must change nothing.
    """

    epochs: PositiveInt = 8
    max_steps: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    vocabulary_size: PositiveInt = 8000
    target_vocabulary_size: PositiveInt | None = None
    max_length: Annotated[int, Field(ge=2, le=4096)] = 256
    batch_tokens: PositiveInt = 2240
    micro_batch_tokens: PositiveInt | None = None
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    schedule: Literal["linear", "paper"] = "linear"
    learning_rate: Annotated[_Weight, Field(gt=0)] | None = 5e-3
    warmup_steps: PositiveInt = 200
    weight_decay: _Weight = 0.6
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    consistency_weight: _Weight = 0.0
    softmax_size: PositiveInt | None = None
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    max_validation_pairs: PositiveInt = 1000
    monitor: Literal["bleu", "perplexity"] = "bleu"
    patience: PositiveInt | None = None
    checkpoint_steps: PositiveInt = 1000
    export: Literal["best", "last", "average"] = "best"
    average_checkpoints: PositiveInt = 5


_PAPER: dict[str, Any] = {
    "vocabulary_size": 37000,
    "batch_tokens": 25000,
    "optimizer": "adam",
    "schedule": "paper",
    "learning_rate": None,
    "warmup_steps": 4000,
    "weight_decay": 0.0,
    "export": "average",
}
_RECURRENT: dict[str, Any] = {"micro_batch_tokens": 4096, "weight_decay": 0.1}

# What each preset changes in the recipe. The shapes are the model classes' `presets`.
RECIPES: dict[str, dict[str, Any]] = {
    "tiny": {"softmax_size": 1152},
    "tiny-long": {
        "epochs": 50,
        "vocabulary_size": 6000,
        "weight_decay": 0.1,
        "consistency_weight": 3.0,
        "export": "average",
    },
    "base": {**_PAPER, "epochs": 25, "max_steps": 100_000},
    "big": {**_PAPER, "epochs": 75, "max_steps": 300_000, "average_checkpoints": 20},
    "seq2seq": _RECURRENT,
    "rnnsearch": _RECURRENT,
    "luong": {**_RECURRENT, "epochs": 10},
}
FINE_TUNING: dict[str, Any] = {
    "epochs": 3,
    "batch_tokens": 1024,
    "optimizer": "adam",
    "learning_rate": 5e-4,
    "warmup_steps": 20,
    "weight_decay": 0.0,
}

# The tokenizer decides these.
_NOT_SETTINGS = {"self", "kwargs", "pad_id", "start_id", "end_id", *Recipe.model_fields}
# A trained model's weights still mean the same when these change.
_ADJUSTABLE = {"dropout", "attention_dropout", "sliding_window"}


class Settings(NamedTuple):
    model_class: type[TranslationModel]
    model: dict[str, Any]  # its constructor's arguments, but for the vocabulary
    recipe: Recipe

    def flat(self) -> dict[str, Any]:
        return {**self.model, **self.recipe.model_dump()}


def resolve(
    preset: str | None, changes: Mapping[str, Any], parent: TranslationModel | None = None
) -> Settings:
    """A preset with flat `changes`, which may be strings. `parent` is a model to fine-tune."""
    if preset is not None and preset not in RECIPES:
        raise InputError(f"There is no preset {preset!r}. The presets are {', '.join(RECIPES)}.")
    model_class: type[TranslationModel]
    if parent is None:
        preset = preset or "tiny"
        model_class = Transformer if preset in Transformer.presets else RecurrentSeq2Seq
        shape = model_class.presets[preset]
    else:
        model_class, shape = type(parent), parent.get_config()
    parameters = model_parameters(model_class)
    model = {name: shape.get(name, parameter.default) for name, parameter in parameters.items()}
    recipe = dict(RECIPES[preset] if preset else FINE_TUNING)

    for key, raw in changes.items():
        if key in parameters:
            value = _parse(key, raw, parameters[key].annotation)
            if parent is not None and key not in _ADJUSTABLE and value != model[key]:
                raise InputError(
                    f"`{key}` is {model[key]!r} in the model to fine-tune, and cannot change."
                )
            model[key] = value
        elif key in Recipe.model_fields:
            if parent is not None and key.endswith("vocabulary_size"):
                raise InputError(
                    f"`{key}` cannot be set: fine-tuning keeps the model's vocabulary."
                )
            recipe[key] = _parse(key, raw, Recipe.model_fields[key].rebuild_annotation())
        else:
            nearest = difflib.get_close_matches(
                key, [*parameters, *Recipe.model_fields], 1, cutoff=0
            )
            raise InputError(
                f"A {model_class.__name__} run has no setting `{key}`. Did you mean `{nearest[0]}`?"
            )
    return Settings(model_class, model, Recipe(**recipe))


def defaults(model_class: type[TranslationModel]) -> dict[str, Any]:
    """Each setting's value in a run that was stored before the setting existed."""
    model = {name: parameter.default for name, parameter in model_parameters(model_class).items()}
    return model | Recipe().model_dump()


def model_parameters(model_class: type[TranslationModel]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(model_class.__init__).parameters
    return {name: parameter for name, parameter in parameters.items() if name not in _NOT_SETTINGS}


def _parse(key: str, raw: Any, annotation: Any) -> Any:
    value = None if isinstance(raw, str) and raw.lower() in ("none", "null") else raw
    try:
        parsed = pydantic.TypeAdapter(annotation).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(f"`{key}` cannot be {raw!r}. {error.errors()[0]['msg']}.") from None
    if isinstance(raw, bool) and not isinstance(parsed, bool):
        raise InputError(f"`{key}` cannot be {raw!r}. Input should be a number.")
    return parsed
