"""`make compare`: models that are made of the layers give the outputs of transformers."""

import runpy
import subprocess
from pathlib import Path

import numpy as np

import keras_transformer_blocks as ktb
from tests.helpers import ROOT, array, built_architecture

L = ktb.layers


def reference(name, folder):
    script = Path(__file__).parent / "reference/architectures.py"
    path = folder / "reference.npz"
    subprocess.run([ROOT / ".venv-reference/bin/python", script, name, path], check=True)
    return dict(np.load(path))


def assert_agrees(ours, theirs):
    error = np.abs(array(ours) - theirs).max() / np.abs(theirs).max()
    print(f"The largest difference is {error:.1e} of the largest output.")
    assert error < 1e-4


def test_dinov2_at_its_own_size_and_at_two_others(tmp_path):
    theirs, example = reference("dinov2", tmp_path), runpy.run_path(ROOT / "examples/dinov2.py")
    backbone = example["load_backbone"](example["download"]())
    for index in range(3):
        assert_agrees(backbone(theirs[f"images_{index}"]), theirs[f"outputs_{index}"])


def test_the_decoder_of_detr(tmp_path):
    theirs = reference("detr", tmp_path)
    model = built_architecture("DETR decoder")["detr_decoder"](100, 256, 6, 8, 2048)

    def fill(layer, name):
        layer.set_weights([theirs[f"{name}.weight"].T, theirs[f"{name}.bias"]])

    tokens, attentions, norms = (
        (layer for layer in model.layers if type(layer) is L.LearnedTokens),
        (layer for layer in model.layers if type(layer) is L.CrossAttention),
        (layer for layer in model.layers if type(layer) is L.AddNorm),
    )
    next(tokens).embeddings.assign(theirs["queries"])
    for block in (f"layers.{index}" for index in range(6)):
        for kind in ("self_attn", "encoder_attn"):
            attention = next(attentions)
            for name in ("query", "key", "value", "output"):
                fill(getattr(attention, f"{name}_dense"), f"{block}.{kind}.{name[0]}_proj")
            fill(next(norms).norm, f"{block}.{kind}_layer_norm")
        last = next(norms)
        fill(last.sublayer.intermediate_dense, f"{block}.mlp.fc1")
        fill(last.sublayer.output_dense, f"{block}.mlp.fc2")
        fill(last.norm, f"{block}.final_layer_norm")
    fill(model.layers[-1], "layernorm")
    assert_agrees(model([theirs["memory"], theirs["positions"]]), theirs["outputs"])


def test_the_experts_of_a_tiny_random_mixtral(tmp_path):
    theirs = reference("mixtral", tmp_path)
    layer = L.MixtureOfExperts(8, 48, top_k=2, activation="swiglu", use_bias=False)
    layer.build((None, None, 32))
    layer.router.set_weights([theirs["gate.weight"].T])
    for index, expert in enumerate(layer.experts):
        gate, up = np.split(theirs["experts.gate_up_proj"][index], 2)
        expert.intermediate_dense.set_weights([gate.T])
        expert.linear_dense.set_weights([up.T])
        expert.output_dense.set_weights([theirs["experts.down_proj"][index].T])
    assert_agrees(layer(theirs["inputs"]), theirs["outputs"])
