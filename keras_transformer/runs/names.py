"""A name for every variable of a run, which does not depend on the order of their creation.

Keras's own paths will not do: they hold numbers that count the layers of the whole process.
"""

import hashlib

import keras

from keras_transformer.layers.keras_support.parts import named_parts

Variables = dict[str, keras.Variable]


def model_variables(model: keras.Layer) -> Variables:
    """Weights and dropout's seeds, as in `encoder.blocks.0.feed_forward.expand.kernel`."""
    names: dict[int, str] = {}
    for prefix, layer in named_parts(model):
        for variable in layer.variables:
            names.setdefault(id(variable), prefix + variable.name)
    named = {names[id(variable)]: variable for variable in model.variables}
    assert len(named) == len(names), "a layer keeps its parts in private attributes"
    return named


def model_weights(model: keras.Layer) -> Variables:
    weights = set(map(id, model.weights))
    return {name: v for name, v in model_variables(model).items() if id(v) in weights}


def optimizer_variables(optimizer: keras.Optimizer, model: keras.Layer) -> Variables:
    """As in `iteration`, `momentum/NAME` and `velocity/NAME`, where NAME is a weight's."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = optimizer_variables(optimizer.inner_optimizer, model)
        outer = optimizer.variables[: -len(inner)]
        return {f"loss_scale/{variable.name}": variable for variable in outer} | inner
    names = {id(weight): name for name, weight in model_weights(model).items()}
    owners = (names[id(weight)] for weight in model.trainable_weights)
    named, owner = {}, None
    for variable in optimizer.variables:  # each weight in turn has a momentum, and then the rest
        kind = variable.name.rpartition("_")[2]
        owner = next(owners) if kind == "momentum" else owner
        named[f"{kind}/{owner}" if owner else variable.name] = variable
    return named


def weights_digest(model: keras.Layer) -> str:
    digest = hashlib.sha256()
    for _, weight in sorted(model_weights(model).items()):
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()
