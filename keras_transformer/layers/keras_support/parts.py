"""What Keras users do to a `Dense`, for a layer or model that is made of other layers.

Keras stores a layer's config, but not what was later done to its parts. `describe` and `restore`
carry that through a `.keras` file.
"""

import gc
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import keras

from keras_transformer.layers.keras_support.signatures import is_ours
from keras_transformer.support import backends, internals
from keras_transformer.support.common import check_positive

_PROJECTIONS = (keras.layers.Dense, keras.layers.EinsumDense)
_QUANTIZABLE = (*_PROJECTIONS, keras.layers.Embedding)
_HIDDEN = "#"  # in the path of a part that has no public attribute


def direct_parts(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    """The layers that it holds, by their attributes, as `norm` or `blocks.0`."""
    found: dict[str, keras.Layer] = {}
    for name, value in sorted(backends.attributes(layer).items()):
        parts = {name: value}
        if isinstance(value, list):
            parts = {f"{name}.{index}": item for index, item in enumerate(value)}
        found |= {k: x for k, x in parts.items() if isinstance(x, keras.Layer) and k[0] != "_"}
    yield from found.items()
    if not hasattr(layer, "made_by"):  # Keras's own layers keep their parts in private
        hidden = (x for x in internals.layers_in(layer) if x not in found.values())
        hidden = (x for x in hidden if x is not internals.graph_of(layer))
        yield from ((f"{_HIDDEN}{index}", part) for index, part in enumerate(hidden))


def named_parts(layer: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """A layer and all that it is made of, innermost first, as `blocks.0.`."""
    for path, part in direct_parts(layer):
        yield from named_parts(part, f"{prefix}{path}.")
    yield prefix, layer


def is_stock(layer: keras.Layer) -> bool:
    """Whether all of a layer's parts are of our own classes, so that their arithmetic is known.

    An activation may be any layer.
    """
    parts = ((path, part) for path, part in named_parts(layer) if part is not layer)
    return all(is_ours(type(part)) or "activation." in path for path, part in parts)


def quantize(layer: keras.Layer, mode: str | None, config: Any) -> None:
    for _, part in named_parts(layer):
        if isinstance(part, _QUANTIZABLE) and not part.quantization_mode:
            part.quantize(mode, config=config)
    renew_models_of(layer)


def projections_of(layer: keras.Layer) -> dict[str, Any]:
    """Its dense layers by their paths. One that is shared has its first path alone."""
    found = {part: path for path, part in reversed([*named_parts(layer)])}
    return {path: part for part, path in reversed(found.items()) if isinstance(part, _PROJECTIONS)}


def enable_lora(
    layer: keras.Layer, rank: int, targets: Collection[str] | None = None, **options: Any
) -> None:
    check_positive(rank=rank)
    projections = list(projections_of(layer).values())
    names = dict.fromkeys(projection.name for projection in projections)
    targets = names if targets is None else [targets] if isinstance(targets, str) else targets
    if not targets or set(targets) - names.keys():
        raise ValueError(f"`targets` must be among the projections {[*names]}, not {[*targets]}.")
    adapt(layer, {x: {"rank": rank, **options} for x in projections if x.name in targets})


def adapt(layer: keras.Layer, options: dict[Any, dict[str, Any]]) -> None:
    """Give each of these projections LoRA, with its options, and freeze all else."""
    if any(projection.lora_enabled for projection in projections_of(layer).values()):
        raise ValueError(f"`{layer.name}` has LoRA already. It can be enabled only once.")
    unfreeze(layer)
    for _, part in named_parts(layer):
        # Frozen as a layer, a batch norm keeps its averages, and `trainable = True` undoes it.
        if part.weights and part not in options and not internals.layers_in(part):
            part.trainable = False
    for weight in layer.weights:
        weight.trainable = False
    for projection, own in options.items():
        projection.enable_lora(**own)
    renew_models_of(layer)


def unfreeze(layer: keras.Layer) -> None:
    """TensorFlow skips an assignment that changes nothing, and then it would reach no weight."""
    layer.trainable = False
    layer.trainable = True


def mark_as_published(weights: Iterable[keras.Variable]) -> None:
    """These come from a checkpoint, so `make_optimizer` moves them gently."""
    for weight in weights:
        weight.is_published = True


def is_published(weight: keras.Variable) -> bool:
    return getattr(weight, "is_published", False)


def renew_models_of(layer: keras.Layer) -> None:
    """After a layer has got new variables, let each model that holds it use those.

    Keras would go on with the steps that it has traced, and the optimiser that it has built, for
    the old ones. A layer does not know its models, so this looks through all objects.
    """
    own = set(map(id, layer.weights))
    for model in [x for x in gc.get_objects() if issubclass(type(x), keras.Model)]:
        if not (vars(model).get("built") and own.intersection(map(id, model.weights))):
            continue
        model.train_function = model.test_function = model.predict_function = None
        if model.compiled and model.optimizer is not None and model.optimizer.built:
            model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())


def describe(layer: keras.Layer) -> dict[str, Any]:
    """Which parts are quantised, adapted, frozen or published. It is empty for a new layer."""
    parts = dict(named_parts(layer))
    dense = {path: part for path, part in parts.items() if isinstance(part, _QUANTIZABLE)}
    weights = named_weights(parts)
    frozen = [name for name, weight in weights.items() if not weight.trainable]
    description = {
        "quantized": {
            path: keras.saving.serialize_keras_object(part.quantization_config)
            for path, part in dense.items()
            if part.quantization_mode
        },
        "lora": {path: [x.lora_rank, x.lora_alpha] for path, x in dense.items() if x.lora_enabled},
        "frozen": [path for path, part in parts.items() if not part.trainable],
        "frozen_weights": [name for name in frozen if ".moving_" not in name],
        "published": [name for name, weight in weights.items() if is_published(weight)],
    }
    return description if any(description.values()) else {}


def restore(layer: keras.Layer, description: dict[str, Any]) -> None:
    if not description:
        return
    parts = dict(named_parts(layer))
    layer.trainable = True
    for path, config in description["quantized"].items():
        if not parts[path].quantization_mode:
            parts[path].quantize(config=keras.saving.deserialize_keras_object(config))
    for path, (rank, alpha) in description["lora"].items():
        parts[path].enable_lora(rank, lora_alpha=alpha)
    for path, part in reversed(parts.items()):  # outermost first, since each sets its own parts
        if _HIDDEN not in path or path in description["frozen"]:
            part.trainable = path not in description["frozen"]
    weights = named_weights(parts)
    mark_as_published(weights[name] for name in weights.keys() & description.get("published", ()))
    for name in weights.keys() & description["frozen_weights"]:
        weights[name].trainable = False


def named_weights(parts: dict[str, keras.Layer]) -> dict[str, keras.Variable]:
    named: dict[int, tuple[str, keras.Variable]] = {}
    for prefix, part in parts.items():
        for weight in part.weights:
            named.setdefault(id(weight), (prefix + weight.name, weight))
    return dict(named.values())
