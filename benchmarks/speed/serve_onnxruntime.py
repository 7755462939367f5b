"""all-MiniLM-L6-v2 in ONNX Runtime, on every core, from text to vector as the export is."""

import os
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import tokenizers
from onnxruntime.quantization import quantize_dynamic

from benchmarks.speed import work

_MODEL = "Xenova/all-MiniLM-L6-v2"


def serve(model: Path, sources: list[str]) -> None:
    tokenizer = tokenizers.Tokenizer.from_pretrained(_MODEL)
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options)

    def embed(texts: list[str]) -> list[list[float]]:
        rows = tokenizer.encode_batch(texts)
        ids, mask = (np.array([getattr(r, n) for r in rows]) for n in ("ids", "attention_mask"))
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = (session.run(None, feeds)[0] * mask[..., None].astype("float32")).sum(axis=1)
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()

    work.report_requests(embed, sources)


if __name__ == "__main__":
    job = work.job()
    models = {
        "float32": Path(huggingface_hub.hf_hub_download(_MODEL, "onnx/model.onnx")),
        "int8": Path(job["folder"], "int8.onnx"),
    }
    if "precision" in job:
        serve(models[job["precision"]], job["sources"])
    else:
        quantize_dynamic(models["float32"], models["int8"], per_channel=True)
        work.report()
