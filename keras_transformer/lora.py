"""LoRA (Hu et al. 2021): fine-tuning by a small update of low rank beside each frozen kernel."""

import json
import os
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.layers.keras_support import parts
from keras_transformer.support import internals
from keras_transformer.support.files import atomic_file

_RANKS, _LABELS = "ranks", "labels"  # the file's entries that are no weights


def enable_lora(model: keras.Model, rank: int, targets: Collection[str] | None = None) -> None:
    """Give a built model's projections a trainable update of this rank, and freeze all the rest.

    Args:
        targets: The projections' names; by default all. Attention has "query", "key", "value" and
            "output", and the feed-forward network "expand", "gated" and "contract".
    """
    _require_built(model)
    parts.enable_lora(model, rank, targets)


def save_lora(model: keras.Model, path: str | os.PathLike[str]) -> None:
    """Write the adapters, and any other weight that is trainable or new, as NumPy's `.npz`."""
    adapted, is_published = _adapted(model), any(map(parts.is_published, model.weights))
    ranks = {name: [x.lora_rank, x.lora_alpha] for name, x in adapted.items()}
    weights: dict[str, Any] = {
        name: keras.ops.convert_to_numpy(weight)
        for name, weight in _weights(model).items()
        if weight.trainable
        or weight.name.startswith("lora_")
        or (is_published and not parts.is_published(weight))
    }
    weights[_LABELS] = np.array(json.dumps(getattr(model, "labels", None), default=str))
    weights[_RANKS] = np.array(json.dumps(ranks))
    with atomic_file(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **weights)


def load_lora(model: keras.Model, path: str | os.PathLike[str]) -> None:
    """Put a file's adapters on the model that they were trained on, in place of any that it has."""
    _require_built(model)
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = dict(file)
        ranks, labels = (json.loads(str(stored.pop(name))) for name in (_RANKS, _LABELS))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or was not written by `save_lora`.") from error

    projections = parts.projections_of(model)
    shapes = {name: tuple(weight.shape) for name, weight in _weights(model).items()}
    for name in ranks.keys() & projections.keys():
        (*inputs, outputs), (rank, _) = projections[name].kernel.shape, ranks[name]
        shapes |= {f"{name}lora_kernel_a": (*inputs, rank), f"{name}lora_kernel_b": (rank, outputs)}
    if misfits := [name for name, value in stored.items() if shapes.get(name) != value.shape]:
        raise InputError(f"{path} is for another model: this one has no such {misfits[0]}.")

    own = getattr(model, "labels", None)
    if labels and own and list(map(str, own)) != list(map(str, labels)):
        raise InputError(f"{path} is for the labels {labels!r:.200}, not for {own!r:.200}.")

    for projection in projections.values():
        if projection.lora_enabled:
            internals.remove_lora(projection)
    options = {projections[name]: {"rank": x[0], "lora_alpha": x[1]} for name, x in ranks.items()}
    parts.adapt(model, options)
    weights = _weights(model)
    for name, value in stored.items():
        weights[name].assign(value)
        weights[name].trainable = True


def merge_lora(model: keras.Model) -> None:
    """Add each update to its kernel, and remove the adapters. Every weight is then trainable."""
    adapted = _adapted(model).values()
    if any(projection.quantization_mode for projection in adapted):
        raise InputError("Rounding to a quantised kernel would lose the update. Merge before that.")
    for projection in adapted:
        internals.kernel_without_lora(projection).assign(projection.kernel)
        internals.remove_lora(projection)
    parts.unfreeze(model)
    parts.renew_models_of(model)


def _adapted(model: keras.Model) -> dict[str, keras.Layer]:
    if adapted := {k: x for k, x in parts.projections_of(model).items() if x.lora_enabled}:
        return adapted
    raise InputError(f"`{model.name}` has no LoRA. Call `enable_lora` or `load_lora` first.")


def _weights(model: keras.Model) -> dict[str, keras.Variable]:
    return parts.named_weights(dict(parts.named_parts(model)))


def _require_built(model: keras.Model) -> None:
    if not model.built:
        raise InputError(f"`{model.name}` has no weights yet. Call or build it first.")
