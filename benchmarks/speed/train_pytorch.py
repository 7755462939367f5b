"""PyTorch's `nn.Transformer` with its fused AdamW, on batches by length."""

import itertools

import torch
from torch import nn

from benchmarks.speed import work


class Model(nn.Module):
    def __init__(self, job: dict) -> None:
        super().__init__()
        width, layers = job["hidden_dim"], job["num_layers"]
        self.embedding = nn.Embedding(job["vocabulary_size"], width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = nn.Dropout(work.DROPOUT)
        self.transformer = nn.Transformer(
            *(width, job["num_heads"], layers, layers, job["intermediate_dim"], work.DROPOUT),
            batch_first=True,
            norm_first=job["pre_norm"],
        )
        for block in (*self.transformer.encoder.layers, *self.transformer.decoder.layers):
            block.dropout = nn.Identity()  # the others have none inside the feed-forward network
        angles = torch.arange(256)[:, None] * 10000 ** -(torch.arange(0, width, 2) / width)
        self.positions = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.embedding(ids) * self.embedding.embedding_dim**0.5
        return self.dropout(x + self.positions[: ids.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        hidden = self.transformer(
            self.embed(source),
            self.embed(target),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1]),
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
            tgt_is_causal=True,
        )
        return hidden @ self.embedding.weight.T


def main() -> None:
    job = work.job()
    ids, model = work.read_ids(job["folder"]), Model(job)
    optimizer = torch.optim.AdamW(
        model.parameters(), work.LEARNING_RATE, weight_decay=work.WEIGHT_DECAY, fused=True
    )
    batches, clock = work.batches_by_length(ids), work.TrainingClock(ids, 3)
    for batch in itertools.cycle(batches):
        source, target, labels = (torch.from_numpy(each).long() for each in batch)
        logits = model(source, target).flatten(0, 1)
        nn.functional.cross_entropy(logits, labels.flatten(), ignore_index=0).backward()
        optimizer.step()
        optimizer.zero_grad()
        if clock.is_done_after(work.real_tokens(batch)):
            break
    work.report(**clock.figures())


if __name__ == "__main__":
    main()
