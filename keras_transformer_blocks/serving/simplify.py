"""Making an export's graph smaller, without changing what it computes.

A server copies and optimizes each signature's graph dozens of times before it is ready. That takes
time and memory for each node, and tracing leaves most nodes as repeated constants and shapes.
"""

import graphlib
import re
from typing import Any

# Their outputs depend only on their inputs, and they have no other effect.
_PURE = re.compile(
    "Abs|AddV2|All|Any|BroadcastTo|Cast|ConcatV2|Const|Cumsum|Equal|ExpandDims|Fill|FloorDiv"
    "|FloorMod|GatherV2|Greater|GreaterEqual|Identity|Less|LessEqual|LogicalAnd|LogicalNot"
    "|LogicalOr|Max|Maximum|Min|Minimum|Mul|Neg|NoOp|NotEqual|Pack|Prod|Range|Rank|RealDiv|Reshape"
    "|SelectV2|Shape|Size|Squeeze|StridedSlice|Sub|Sum|Tile|Transpose|Unpack|ZerosLike"
)
# TensorFlow checks each ragged tensor that its own functions make. No request fails these in a
# task's graph. In a user's own graph one may, so there they stay.
_RAGGED_CHECK = re.compile(r"(RaggedFrom|RaggedConcat|RowPartitionFrom)\w*/(assert_\w+|Assert\w*)/")
_SHAPES = "_output_shapes"
_LARGEST_SHARED = 1000  # bytes of a node. Weights would only take long to compare.


def simplify(meta_graph: Any, checks_ragged: bool) -> None:
    library = meta_graph.graph_def.library
    called = _called(meta_graph)
    for function in library.function:
        nodes = _in_order(function)
        checks = set() if checks_ragged else {n.name for n in nodes if _RAGGED_CHECK.search(n.name)}
        _skip(checks, function, nodes)
        _share_repeats(function, nodes)
        _keep_only(function, _needed(function, nodes, checks))
    unused = called - _called(meta_graph) - set(meta_graph.object_graph_def.concrete_functions)
    for index in reversed(range(len(library.function))):
        if library.function[index].signature.name in unused:
            del library.function[index]


def _called(meta_graph: Any) -> set[str]:
    graph = meta_graph.graph_def
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return {value.func.name for node in nodes for value in node.attr.values()}


def _source(reference: str) -> str:
    """The node of an input such as `^node` or `node:output:0`."""
    return reference.lstrip("^").partition(":")[0]


def _in_order(function: Any) -> list[Any]:
    """Each node after its inputs."""
    nodes = {node.name: node for node in function.node_def}
    inputs = {name: list(map(_source, node.input)) for name, node in nodes.items()}
    return [nodes[n] for n in graphlib.TopologicalSorter(inputs).static_order() if n in nodes]


def _skip(checks: set[str], function: Any, nodes: list[Any]) -> None:
    """What waited for a check now waits for what the check did."""
    waits: dict[str, list[str]] = {}
    for node in nodes:
        inputs = [own for each in node.input for own in waits.get(each, [each])]
        controls = list(dict.fromkeys(each for each in inputs if each.startswith("^")))
        node.input[:] = [*(each for each in inputs if not each.startswith("^")), *controls]
        if node.name in checks:
            waits[f"^{node.name}"] = controls
    for name, node in list(function.control_ret.items()):
        if f"^{node}" in waits:
            del function.control_ret[name]
            function.signature.control_output.remove(name)


def _share_repeats(function: Any, nodes: list[Any]) -> None:
    """Pure nodes also get short names, since each copy of the graph copies and compares those."""
    returned = {*map(_source, function.ret.values()), *function.control_ret.values()}
    first_of: dict[bytes, str] = {}
    renamed: dict[str, str] = {}
    for number, node in enumerate(nodes):
        inputs = [_renamed(each, renamed) for each in node.input]
        node.input[:] = [e for n, e in enumerate(inputs) if e[0] != "^" or e not in inputs[:n]]
        node.ClearField("experimental_debug_info")
        if node.name in returned or not _PURE.fullmatch(node.op):
            continue
        node.attr.pop(_SHAPES, None)
        name, node.name, short = node.name, "", f"n.{number}"
        is_small = node.ByteSize() <= _LARGEST_SHARED
        key = node.SerializeToString(deterministic=True) if is_small else short.encode()
        node.name, renamed[name] = short, first_of.setdefault(key, short)


def _renamed(reference: str, names: dict[str, str]) -> str:
    source = _source(reference)
    return reference.replace(source, names.get(source, source), 1)


def _needed(function: Any, nodes: list[Any], checks: set[str]) -> set[str]:
    needed = {*map(_source, function.ret.values()), *function.control_ret.values()}
    for node in reversed(nodes):
        if node.name in needed or not (_PURE.fullmatch(node.op) or node.name in checks):
            needed.update([node.name, *map(_source, node.input)])
    return needed


def _keep_only(function: Any, names: set[str]) -> None:
    for index in reversed(range(len(function.node_def))):
        if function.node_def[index].name not in names:
            del function.node_def[index]
