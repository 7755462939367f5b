"""Run this package and its peers in turn on the same work, and print medians, ratios and memory.

    make benchmark [DATA=FOLDER] [PARTS="tiny base translation start embedding generation"]

DATA holds the folders multi30k and newstest2014. Run nothing beside it.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sacrebleu

from benchmarks.speed.work import ROUND_LINES, ROUNDS

_SIZES = ("hidden_dim", "num_layers", "num_heads", "intermediate_dim", "pre_norm")
_SHAPES = {"tiny": (128, 4, 4, 256, True), "base": (512, 6, 8, 2048, False)}
_ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1"}  # as --tensorflow_intra_op_parallelism=1
# This package has TensorFlow reuse its memory, so the peers' allocators are set to do the same.
_SETTINGS = {
    "keras_hub": {"TF_CPU_ALLOCATOR_USE_BFC": "1"},
    "pytorch": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)},
}


def run(peer: str | None, script: str, job: dict, **environment: str) -> dict:
    """A script's figures and peak memory, from a process in the peer's own environment."""
    python = sys.executable if peer is None else f".venv-{peer}/bin/python"
    command = [python, "-m", f"benchmarks.speed.{script}", json.dumps(job, default=str)]
    os.sync()  # or the last script's files would be written out during this one
    with tempfile.TemporaryFile("w+") as noise:
        settings = {
            **os.environ,
            "TF_ENABLE_ONEDNN_OPTS": "1",
            **_SETTINGS.get(peer, {}),
            **environment,
        }
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=noise, text=True, env=settings
        )
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            noise.seek(0)
            raise SystemExit(f"{noise.read()[-3000:]}\n{script} failed.")
    peak = usage.ru_maxrss * 1024 / 1e9  # Linux's unit
    return {**json.loads(printed.splitlines()[-1]), "peak GB": peak}


def show(title: str, results: dict[str, dict]) -> None:
    """Each rate of a peer is followed by ours divided by it."""
    print(f"\n{title}")
    ours = results["ktb"]
    for name, figures in results.items():
        cells = []
        for label, value in figures.items():
            compares = label.endswith("/s") and figures is not ours
            ratio = f" (ktb {ours[label] / value:.2f} x)" if compares else ""
            cells.append(f"{label} {value:.2f}{ratio}")
        print(f"  {name:22}", ", ".join(cells), flush=True)


def training(shape: str, data: Path, folder: str) -> None:
    job = {
        "folder": folder,
        "corpus": [data / "multi30k" / f"train.{language}.gz" for language in ("en", "de")],
        "vocabulary_size": 8000,
        **dict(zip(_SIZES, _SHAPES[shape], strict=True)),
    }
    run(None, "prepare", {**job, "part": "training"})
    results = {
        "ktb": run(None, "train_ktb", job),
        "KerasHub, no XLA": run("keras_hub", "train_keras_hub", {**job, "xla": False}),
        "PyTorch, eager": run("pytorch", "train_pytorch", job),
    }
    if shape == "tiny":  # compiling `base` for each shape takes many minutes
        results["KerasHub, XLA"] = run("keras_hub", "train_keras_hub", {**job, "xla": True})
    show(f"Training the paper's architecture at the `{shape}` size, on Multi30k", results)


def news(data: Path, language: str = "en") -> list[str]:
    text = (data / "newstest2014" / f"newstest2014.{language}").read_text("utf-8")
    return text.split("\n")[: ROUNDS * ROUND_LINES]


def translation(data: Path, folder: str) -> None:
    job, references = (
        {"part": "translation", "folder": folder, "sources": news(data)},
        news(data, "de"),
    )
    run(None, "prepare", job)
    run("ctranslate2", "serve_ctranslate2", job)
    for precision in ("float32", "int8"):
        own = {**job, "precision": precision}
        results = {
            "ktb": run(None, "serve_ktb", own),
            "CTranslate2": run("ctranslate2", "serve_ctranslate2", own),
        }
        if precision == "int8":
            results["ktb, one thread an op"] = run(None, "serve_ktb", own, **_ONE_THREAD)
        for figures in results.values():
            texts = figures.pop("outputs")
            figures["BLEU"] = sacrebleu.corpus_bleu(texts, [references[:ROUND_LINES]]).score
        show(f"t5-small in {precision} on newstest2014, in sentences a second", results)


def start(folder: str) -> None:
    job = {"part": "start", "folder": folder}
    run(None, "prepare", job)
    for precision in ("float32", "int8"):
        exports = {"ktb": precision, "one signature": f"{precision}-alone"}
        found = {n: run(None, "start_ktb", {**job, "precision": e}) for n, e in exports.items()}
        show(f"t5-small in {precision}, until it is ready", found)


def embedding(data: Path, folder: str) -> None:
    job, exact = {"part": "embedding", "folder": folder, "sources": news(data)}, None
    run(None, "prepare", job)
    run("onnxruntime", "serve_onnxruntime", job)
    for precision in ("float32", "int8"):
        own = {**job, "precision": precision}
        results = {
            "ktb": run(None, "serve_ktb", own),
            "ONNX Runtime": run("onnxruntime", "serve_onnxruntime", own),
        }
        if precision == "int8":
            results["ktb, one thread an op"] = run(None, "serve_ktb", own, **_ONE_THREAD)
        exact = exact or results["ktb"]["outputs"]
        for figures in results.values():
            figures["cosine %"] = 100 * np.multiply(figures.pop("outputs"), exact).sum(1).mean()
        show(f"all-MiniLM-L6-v2 in {precision} on newstest2014, in sentences a second", results)


def generation(folder: str) -> None:
    job, has_peer = {"part": "generation", "folder": folder}, shutil.which("llama-bench")
    run(None, "prepare", job)
    if has_peer:
        run("llama_cpp", "serve_llama_cpp", job)
    else:
        print("llama-bench is not on PATH, so llama.cpp is left out. conda-forge has it.")
    for precision in ("float32", "int8"):
        own = {**job, "precision": precision}
        results = {"ktb": run(None, "serve_ktb", own)}
        if has_peer:
            results["llama.cpp"] = run("llama_cpp", "serve_llama_cpp", own)
        show(f"SmolLM2-135M in {precision}, greedy, one row", results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "parts", nargs="+", choices=[*_SHAPES, "translation", "start", "embedding", "generation"]
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            if part in _SHAPES:
                training(part, arguments.data, folder)
            elif part == "translation":
                translation(arguments.data, folder)
            elif part == "start":
                start(folder)
            elif part == "embedding":
                embedding(arguments.data, folder)
            else:
                generation(folder)


if __name__ == "__main__":
    main()
