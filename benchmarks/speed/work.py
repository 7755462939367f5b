"""What every contender shares: its job, its clock and its report. It needs only NumPy."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

BATCH_TOKENS = 2048
DROPOUT = 0.1
LEARNING_RATE, WEIGHT_DECAY = 1e-3, 0.05
BEAMS, REQUEST_ROWS, SINGLES = 4, 32, 48
T5, PREFIX = "google-t5/t5-small", "translate English to German: "
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
GENERATOR, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", (100, 1000)
ROUNDS, ROUND_LINES = 3, 128
_WINDOWS, _WINDOW_SECONDS = 5, 5.0


def job() -> dict:
    return json.loads(sys.argv[1])


def report(**figures: object) -> None:
    print(json.dumps(figures))


def rate_over(tokens: int) -> str:
    return f"first {tokens:,} tokens/s"


def read_ids(folder: str) -> list[list[list[int]]]:
    """`[source, target]` pairs, each with its end id."""
    return json.loads(Path(folder, "ids.json").read_text())


def batches_by_length(pairs: list, widths: list[int] | None = None) -> list[tuple]:
    """Shuffled `(sources, targets, labels)` of up to `BATCH_TOKENS` a side, padding included.

    Each side is padded to its longest, or for few shapes to the next of the `widths`.
    """

    def width(length: int) -> int:
        return length if widths is None else min(each for each in widths if each >= length)

    groups: list[list] = [[]]
    last = 0
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]))):
        longest = width(max(map(len, pair)))
        if (len(groups[-1]) + 1) * longest > BATCH_TOKENS or (widths and longest != last):
            groups.append([])
        groups[-1].append(pair)
        last = longest
    batches = []
    for group in filter(None, groups):
        sides = list(zip(*group, strict=True))
        lengths = [max(map(len, side)) for side in sides]
        if widths:
            lengths = [width(max(lengths))] * 2
            if len(group) < BATCH_TOKENS // lengths[0]:
                continue  # it would be one more shape to compile
        sources, labels = (
            np.array([row + [0] * (length - len(row)) for row in side], "int32")
            for side, length in zip(sides, lengths, strict=True)
        )
        shifted = np.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=2)
        batches.append((sources, shifted * (labels != 0), labels))
    return [batches[index] for index in np.random.default_rng(0).permutation(len(batches))]


def real_tokens(batch: tuple) -> int:
    return np.count_nonzero(batch[0]) + np.count_nonzero(batch[2])


class TrainingClock:
    """Pairs a second, in several windows after a warm-up.

    It counts real tokens and divides by the mean pair's, so short pairs are no gain.
    """

    def __init__(self, pairs: list, warmup_steps: int) -> None:
        self._tokens_a_pair = np.mean([len(source) + len(target) for source, target in pairs])
        self._steps_to_wait, self._tokens = warmup_steps, 0.0
        self._since = time.perf_counter()
        self._rates: list[float] = []

    def is_done_after(self, tokens: float) -> bool:
        now = time.perf_counter()
        if self._steps_to_wait:
            self._steps_to_wait -= 1
            if not self._steps_to_wait:
                self._warmup_seconds, self._since = now - self._since, now
            return False
        self._tokens += tokens
        if now - self._since >= _WINDOW_SECONDS:
            self._rates.append(self._tokens / self._tokens_a_pair / (now - self._since))
            self._tokens, self._since = 0, now
        return len(self._rates) >= _WINDOWS

    def figures(self) -> dict[str, float]:
        return {"pairs/s": np.median(self._rates), "warm-up s": self._warmup_seconds}


def median_seconds(function, rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def report_requests(answer, sources: list[str]) -> None:
    """Time `answer` on requests sorted by length, and on the first sentences one at a time.

    No request is timed twice, because a repeated one would find its kernels already built.
    """
    found = [""] * len(sources)

    def in_batches(first: int) -> None:
        order = sorted(range(first, first + ROUND_LINES), key=lambda index: len(sources[index]))
        for start in range(0, ROUND_LINES, REQUEST_ROWS):
            request = order[start : start + REQUEST_ROWS]
            outputs = answer([sources[index] for index in request])
            for index, output in zip(request, outputs, strict=True):
                found[index] = output

    answer(sources[-2:])
    firsts = range(0, len(sources), ROUND_LINES)
    together = np.median([median_seconds(partial(in_batches, first), 1) for first in firsts])
    alone = np.median([median_seconds(partial(answer, [t]), 1) for t in sources[:SINGLES]])
    report(
        **{"batched/s": ROUND_LINES / together, "single/s": 1 / alone}, outputs=found[:ROUND_LINES]
    )
