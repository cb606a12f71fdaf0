"""Making a SavedModel's graph smaller, with no change to what it computes.

Tracing leaves a node for every index, axis and shape. TensorFlow's own optimiser removes them each
time the model is loaded, which takes longer than importing TensorFlow. This does it once.
"""

from pathlib import Path
from typing import Any

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_transformer.support import internals

# Ops without effects that tracing repeats, or leaves unused.
_PURE = {
    *("Const", "Identity", "Shape", "Size", "StridedSlice", "Pack", "Unpack", "Range", "Fill"),
    *("Reshape", "ExpandDims", "Squeeze", "Transpose", "ConcatV2", "Cast", "ZerosLike", "SelectV2"),
    *("AddV2", "Sub", "Mul", "Neg", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Sin", "Cos"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalAnd"),
    *("LogicalOr", "LogicalNot", "GatherV2", "Cumsum", "Sum", "Max"),
}


def slim_saved_model(folder: Path) -> None:
    path = folder / "saved_model.pb"
    saved_model = SavedModel.FromString(path.read_bytes())
    slim(saved_model.meta_graphs[0].graph_def)
    path.write_bytes(saved_model.SerializeToString(deterministic=True))
    internals.write_fingerprint(str(folder))


def slim(graph: Any) -> None:
    """Change a `GraphDef` in place."""
    for function in graph.library.function:
        for node in function.node_def:
            node.attr.pop("_output_shapes", None)  # loaders infer them again
            node.ClearField("experimental_debug_info")
        _merge_repeats(function)
        _drop_unused(function)


def _merge_repeats(function: Any) -> None:
    """Point the readers of a repeated node, or of a mere copy, at the original."""
    first: dict[Any, str] = {}
    nodes: dict[str, str] = {}
    tensors: dict[str, str] = {}

    def original(name: str) -> str:  # "^node", "node:output:0", or an argument
        if name.startswith("^"):
            return "^" + nodes.get(name[1:], name[1:])
        node, colon, rest = name.partition(":")
        return tensors.get(name) or nodes.get(node, node) + colon + rest

    for node in function.node_def:
        node.input[:] = inputs = list(map(original, node.input))
        if node.op == "Identity" and len(inputs) == 1:
            tensors[f"{node.name}:output:0"] = inputs[0]
        elif node.op in _PURE:
            attributes = [
                (k, v.SerializeToString(deterministic=True)) for k, v in node.attr.items()
            ]
            key = node.op, node.device, *inputs, *sorted(attributes)
            nodes[node.name] = first.setdefault(key, node.name)
    for output, name in list(function.ret.items()):
        function.ret[output] = original(name)


def _drop_unused(function: Any) -> None:
    def producer(name: str) -> str:
        return name.lstrip("^").partition(":")[0]

    nodes = {node.name: node for node in function.node_def}
    waiting = [*map(producer, function.ret.values()), *function.control_ret.values()]
    waiting += [name for name, node in nodes.items() if node.op not in _PURE]
    used = set()
    while waiting:
        if (name := waiting.pop()) in nodes and name not in used:
            used.add(name)
            waiting += map(producer, nodes[name].input)
    for index in reversed(range(len(function.node_def))):
        if function.node_def[index].name not in used:
            del function.node_def[index]
