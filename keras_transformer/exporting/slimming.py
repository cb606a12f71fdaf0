"""Making a SavedModel's graph smaller before it is loaded, with no change to what it computes.

A session keeps several copies of the graph, at about 10 kB a node in all. For a small model that is
far more memory than the weights take, and most of the time to load.
"""

from typing import Any


def slim(meta_graph: Any) -> None:
    """Change a `MetaGraphDef` in place."""
    for function in meta_graph.graph_def.library.function:
        for node in function.node_def:
            node.attr.pop("_output_shapes", None)  # the session infers them again
            node.ClearField("experimental_debug_info")
        _merge_equal_constants(function)


def _merge_equal_constants(function: Any) -> None:
    """Tracing makes a node for every index and axis, so these are half of all nodes."""
    controlling = {name[1:] for node in function.node_def for name in node.input if name[0] == "^"}
    first: dict[tuple[str, bytes], str] = {}
    renamed: dict[str, str] = {}
    for index in reversed(range(len(function.node_def))):
        node = function.node_def[index]
        if node.op == "Const" and not node.input and node.name not in controlling:
            value = node.attr["value"].SerializeToString(deterministic=True)
            kept = first.setdefault((node.device, value), node.name)
            if kept != node.name:
                renamed[f"{node.name}:output:0"] = f"{kept}:output:0"
                del function.node_def[index]
    for node in function.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for output, name in list(function.ret.items()):
        function.ret[output] = renamed.get(name, name)
