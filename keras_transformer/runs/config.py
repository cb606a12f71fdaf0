"""What `config.json` holds."""

from typing import Any, Literal, Self

import pydantic

from keras_transformer.runs.settings import Settings

FORMAT_VERSION = 3


class _Strict(pydantic.BaseModel, frozen=True, extra="forbid"):
    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Digests(_Strict, frozen=True):
    """What a run was started with, so that it never goes on with anything else."""

    training: str
    validation: str | None
    parent: str | None  # the model that it fine-tunes


class _Config(_Strict, frozen=True):
    format_version: int = FORMAT_VERSION
    # The format that the weights were first stored in. `migration` alone reads it.
    first_format_version: int = FORMAT_VERSION
    task_prefix: str
    tokenizers: dict[str, str]  # each file's digest


class ImportedConfig(_Config, frozen=True):
    imported_from: str


class TrainedConfig(_Config, frozen=True):
    model: Literal["Transformer", "RecurrentSeq2Seq"]
    preset: str | None
    settings: dict[str, Any]
    digests: Digests
    total_steps: pydantic.PositiveInt
    exported_step: int | None = None  # None until the run has finished

    def parsed_settings(self) -> Settings:
        return Settings.from_flat(self.model, self.settings)

    @pydantic.model_validator(mode="after")
    def _check_settings(self) -> Self:
        self.parsed_settings()
        return self


Config = ImportedConfig | TrainedConfig


def parse(stored: dict[str, Any]) -> Config:
    """Raises `ValueError`, naming each key that is missing or wrong."""
    try:
        kind = ImportedConfig if "imported_from" in stored else TrainedConfig
        return kind.model_validate(stored)
    except pydantic.ValidationError as error:
        faults = [
            f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}"
            if fault["loc"]
            else str(fault["ctx"]["error"]).rstrip(".")
            for fault in error.errors()
        ]
        raise ValueError("; ".join(faults)) from None
