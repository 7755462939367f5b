"""Refuses a SavedModel that loads in Python but would fail in an unmodified TF Serving."""

from collections.abc import Iterator
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import UsageError

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
# Beyond TensorFlow's own ops, the server links tensorflow-text's. These are the ones known to.
_TEXT_OPS = {
    "CaseFoldUTF8",
    "NormalizeUTF8",
    "RegexSplitWithOffsets",
    "SentencepieceDetokenizeOp",
    "SentencepieceOp",
    "SentencepieceTokenizeOp",
    "WordpieceTokenizeWithOffsets",
}
_NOT_IN_REST = ("float16", "bfloat16")


def check_servable(meta_graph: Any) -> None:
    problems = {*_graph_problems(meta_graph.graph_def), *_signature_problems(meta_graph)}
    if problems:
        raise UsageError(f"TF Serving could not run this export: {'; '.join(sorted(problems))}.")


def _graph_problems(graph: Any) -> Iterator[str]:
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    for holder in (*functions, *nodes):
        if "_XlaMustCompile" in holder.attr and holder.attr["_XlaMustCompile"].b:
            yield "it has a function with `jit_compile=True`, and the server turns XLA off"
    for op in {node.op for node in nodes} - {function.signature.name for function in functions}:
        if op in _PYTHON_OPS:
            yield f"the op {op} calls Python, which the server does not have"
        elif op.startswith("Xla"):
            yield f"the op {op} needs XLA, which the server turns off"
        elif op not in _TEXT_OPS and not hasattr(tf.raw_ops, op):
            yield f"the op {op} is not linked into the server"


def _signature_problems(meta_graph: Any) -> Iterator[str]:
    for name, signature in meta_graph.signature_def.items():
        if name.startswith("__"):  # TensorFlow's initializer
            continue
        for key, tensor in (*signature.inputs.items(), *signature.outputs.items()):
            axes = tensor.tensor_shape.dim
            if not axes or axes[0].size != -1:
                yield f"`{key}` of `{name}` has no batch axis"
            if tf.as_dtype(tensor.dtype).name in _NOT_IN_REST:
                yield f"`{key}` of `{name}` is a 16-bit float, which REST cannot carry"
