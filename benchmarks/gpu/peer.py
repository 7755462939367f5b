"""PyTorch's `nn.Transformer`, eager, with fused attention and fused AdamW."""

import json
import sys

import torch
from torch import nn

from benchmarks.gpu import work
from benchmarks.speed.train_pytorch import Model


def main(preset: str, size: str, peak: str, dtype: str) -> dict:
    device = "cuda" if size == "full" else "cpu"
    if size == "full" and not torch.cuda.is_available():
        return {"skipped,": "since this PyTorch has no GPU"}
    torch.set_default_device(device)
    model = Model({**work.sizes(preset, size), "pre_norm": False})
    for layer in model.modules():
        if isinstance(layer, nn.MultiheadAttention):
            layer.dropout = 0.0  # as in the presets
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    source, target, labels = torch.from_numpy(work.batch(size)).long().to(device)

    def steps() -> None:
        for _ in range(work.STEPS):
            with torch.autocast(device, getattr(torch, dtype), enabled=dtype != "float32"):
                logits = model(source, target).flatten(0, 1)
                loss = nn.functional.cross_entropy(logits, labels.flatten(), label_smoothing=0.1)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    return work.figures(preset, size, peak, work.seconds_of(steps) / work.STEPS)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
