"""Where a GPU would run each op of a traced step, by TensorFlow's own registry of kernels."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry  # noqa: TID251

import keras_transformer_blocks as ktb
from keras_transformer_blocks.training.optimizers import named_optimizer

VOCABULARY, ROWS, LENGTH = 211, 3, 7
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs the GPU's kernels"),
]
# These only pass their tensors on, wherever those are.
PLUMBING = {"Const", "Placeholder", "Identity", "IdentityN", "NoOp", "Assert", "OptionalFromValue"}


@pytest.fixture(autouse=True)
def a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])


def gpu_kernel(op):
    for kernel in kernels.get_registered_kernels_for_op(op.type).kernel:
        allowed = {each.name: each.allowed_values.list.type for each in kernel.constraint}
        fits = all(op.node_def.attr[name].type in types for name, types in allowed.items())
        if kernel.device_type in ("GPU", "DEFAULT") and fits:
            return kernel
    return None


def on_host(op):
    """The tensors that the op reads or writes in the host's memory."""
    if (kernel := gpu_kernel(op)) is None:
        return [*op.inputs, *op.outputs]
    definition, found = op_def_registry.get(op.type), []
    for arguments, tensors in (
        (definition.input_arg, op.inputs),
        (definition.output_arg, op.outputs),
    ):
        tensors = list(tensors)
        for argument in arguments:
            count = op.get_attr(argument.number_attr) if argument.number_attr else 1
            own, tensors = tensors[:count], tensors[count:]
            found += own if argument.name in kernel.host_memory_arg else []
    return found


def ops_in(graph):
    for op in graph.get_operations():
        names = [each.func.name for each in op.node_def.attr.values() if each.func.name]
        for name in names:
            yield from ops_in(graph._get_function(name).graph)
        if not names and op.type not in PLUMBING:
            yield op


def is_activation(tensor):
    """Ids, lengths and a search's own lists are small, and start or end on the host anyway."""
    shape = tensor.shape.as_list() if tensor.shape.rank else []
    wide = [size for size in shape if size != 1]
    return (len(wide) > 1 and (tensor.dtype.is_floating or VOCABULARY in shape)) or len(wide) > 3


def faults(function, *inputs, is_large=is_activation):
    graph = tf.function(function, autograph=False).get_concrete_function(*inputs).graph
    return collections.Counter(
        f"{op.type} {[(t.dtype.name, t.shape) for t in on_host(op)]}"
        for op in ops_in(graph)
        if gpu_kernel(op) is None or any(map(is_large, on_host(op)))
    )


def test_the_check_finds_int32_arithmetic():
    assert faults(lambda x: x * x, tf.ones((2, 3, 4, 5), tf.int32))
    assert not faults(lambda x: x * x, tf.ones((2, 3, 4, 5), tf.int64))


OPTIONS = [
    {"position": "rotary", "normalization": "rms", "activation": "swiglu", "sliding_window": 4},
    {"position": "relative", "dtype": "mixed_bfloat16", "activation": "gelu"},
    {"position": "learned", "dtype": "mixed_float16", "num_key_value_heads": 1},
    {"position": "alibi"},
]


def crossed(kinds, options):
    """Each kind with every other set of options. The other pairs run before a release."""
    return [
        pytest.param(kind, each, marks=pytest.mark.release if (row + column) % 2 else ())
        for row, kind in enumerate(kinds)
        for column, each in enumerate(options)
    ]


@pytest.mark.parametrize(
    ("kind", "options"), crossed(["SequenceClassifier", "Transformer"], OPTIONS)
)
def test_a_training_step_keeps_its_activations_on_the_device(kind, options):
    own = {"num_classes": 3} if kind == "SequenceClassifier" else {}
    model = getattr(ktb.models, kind)(
        VOCABULARY, 16, 1, 2, 32, dropout=0.1, attention_dropout=0.1, **own, **options
    )
    model.compile(named_optimizer("muon", 1e-3, 0.1, False), jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    ids = tf.ones((ROWS, LENGTH), tf.int32)
    names = [f"{s}_{n}" for s in ("source", "target") for n in ("ids", "segment_ids", "positions")]
    batch = (ids, ids[:, 0]) if own else (dict.fromkeys(names, ids), ids)

    def is_large(tensor):
        return (
            np.prod([99 if size is None else size for size in tensor.shape or ()])
            > 2 * ROWS * LENGTH
        )

    assert not faults(model.train_step, batch, is_large=is_large)


@pytest.mark.parametrize(("kind", "options"), crossed(["CausalLM", "Transformer"], OPTIONS[:2]))
def test_so_does_a_search(kind, options):
    model = getattr(ktb.models, kind)(VOCABULARY, 16, 1, 2, 32, **options)
    assert not faults(lambda ids: model.generate(ids, beams=2), tf.ones((ROWS, LENGTH), tf.int32))
