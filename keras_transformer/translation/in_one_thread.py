"""Preparing a loaded graph to run in its caller's thread, on a CPU, as soon as possible."""

from typing import Any

import tensorflow as tf

# It runs ops in a fixed order, with no scheduling. It can neither cross devices nor run a loop that
# has been lowered to `Switch` and `Merge` nodes.
_EXECUTOR = "SINGLE_THREADED_EXECUTOR"


def configure(config: Any) -> None:
    """Set a session's `ConfigProto`. An export is slim already, so nothing optimises it again."""
    config.inter_op_parallelism_threads = -1  # in a pool, nested calls would wait for each other
    config.experimental.executor_type = _EXECUTOR
    config.experimental.disable_functional_ops_lowering = True
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0


def call_directly(graph: Any) -> None:
    """Turn a `GraphDef`'s partitioned calls into plain ones.

    A partitioned call optimises all that it can reach, whatever the session's settings, and hands
    its products to oneDNN, which keeps a plan for each of decoding's thousands of shapes. A plain
    one prepares only the branches that it takes.
    """
    outputs = {f.signature.name: f.signature.output_arg for f in graph.library.function}
    _make_plain(graph.node)
    for function in graph.library.function:
        renamed = {
            f"{node.name}:output:{index}": f"{node.name}:{output.name}:0"
            for node in _make_plain(function.node_def)
            for index, output in enumerate(outputs[node.op])
        }
        if renamed:
            for node in function.node_def:
                node.input[:] = [renamed.get(name, name) for name in node.input]
            for output, name in list(function.ret.items()):
                function.ret[output] = renamed.get(name, name)


def _make_plain(nodes: Any) -> list[Any]:
    calls = [node for node in nodes if node.op.endswith("PartitionedCall")]
    for node in calls:
        node.op = node.attr["f"].func.name
        node.attr.clear()
        node.attr["_executor"].s = _EXECUTOR.encode()
    return calls
