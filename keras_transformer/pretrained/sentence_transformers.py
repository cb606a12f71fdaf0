"""The modules that sentence-transformers puts after an encoder (Reimers and Gurevych 2019)."""

from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.tokenizers.published.files import read_json

_POOLINGS = {"cls": "first", "mean": "mean", "max": "max"}


def head(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """As arguments of `EncoderModel`, or None for a checkpoint that has no such modules."""
    if not checkpoint.has_file("modules.json"):
        return None
    modules = read_json(checkpoint.file("modules.json"))
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise InputError(
            f"{checkpoint.name} has the modules {', '.join(kinds)}. Only a Transformer, Pooling "
            "and Normalize are supported."
        )
    pooling = checkpoint.json(f"{modules[1]['path']}/config.json")
    modes = [key.removeprefix("pooling_mode_") for key in pooling if pooling[key] is True]
    modes = [
        mode.removesuffix("s").removesuffix("_token") for mode in modes if mode != "include_prompt"
    ]
    mode = str(pooling.get("pooling_mode") or " and ".join(modes))
    if mode not in _POOLINGS:
        raise InputError(
            f"{checkpoint.name} pools by {mode}; only cls, mean and max are supported."
        )

    settings: dict[str, Any] = {}
    for name in ("sentence_bert_config.json", "config_sentence_transformers.json"):
        settings |= checkpoint.json(name) if checkpoint.has_file(name) else {}
    for key in ("do_lower_case", "default_prompt_name"):
        if settings.get(key):
            raise InputError(
                f"{checkpoint.name} has {key}={settings[key]!r}, which is not supported."
            )
    return {
        "task": "embed",
        "pooling": _POOLINGS[mode],
        "normalize": "Normalize" in kinds,
        "max_length": settings.get("max_seq_length"),
    }
