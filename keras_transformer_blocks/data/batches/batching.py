"""Batches that depend only on a seed, the pass and their place in it.

So a run can go on at any step, and all workers see the same batch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Batch = tuple[Any, ...]  # inputs, labels and any weights
LEAST_SAVING = 24  # tokens by which most packed rows must be shorter, for a second shape to pay


class Batching(NamedTuple):
    tokens: int  # rows times row length, of each part
    shuffle: bool
    seed: int
    parts: int = 1  # of a batch, which the model runs one after another
    shards: int = 1  # devices that each need equally many of a part's rows
    has_few_shapes: bool = False  # since each is compiled
    least_saving: int = LEAST_SAVING

    def rows(self, row_length: int, available: int) -> int:
        rows = min(max(self.tokens // row_length, 1), -(-available // self.parts))
        return -(-rows // self.shards) * self.shards * self.parts

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))

    def shuffled(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(values) if self.shuffle else values


class Batches(NamedTuple):
    batching: Batching
    per_pass: int
    plan: Callable[[np.random.Generator], Sequence[Any]]  # what each batch of a pass holds
    build: Callable[[Any, np.random.Generator], Batch]  # from one item of the plan
    shapes: int | None = None  # if they are few; a pass then begins with one batch of each
    change: Callable[[Batch, int, np.random.Generator], Batch] | None = None  # by its step

    def by_step(self) -> Callable[[int], Batch]:
        """A function that gives any step's batch. Steps are counted over all passes."""
        plan = functools.lru_cache(1)(lambda number: self.plan(self.batching.random(number)))

        def batch(step: int) -> Batch:
            number, place = divmod(int(step), self.per_pass)
            rng = self.batching.random(number, place)
            built = self.build(plan(number)[place], rng)
            return built if self.change is None else self.change(built, int(step), rng)

        return batch
