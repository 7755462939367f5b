"""Peak memory of a process that takes one `fit()` step on one long row.

.venv/bin/python benchmarks/long_input.py [--tokens 16384] [--position sinusoidal] [--whole]
"""

import argparse
import resource
import time

import numpy as np

import keras_transformer_blocks as ktb

VOCABULARY = 8000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=16_384)
    parser.add_argument("--position", default="sinusoidal")
    parser.add_argument("--whole", action="store_true", help="turn blockwise attention off")
    arguments = parser.parse_args()
    options = {"blockwise_threshold": None} if arguments.whole else {}
    model = ktb.models.CausalLM(VOCABULARY, 128, 2, 4, 512, position=arguments.position, **options)
    model.compile()
    ids = np.random.default_rng(0).integers(4, VOCABULARY, (1, arguments.tokens + 1))
    started = time.monotonic()
    (loss,) = model.fit(ids[:, :-1], ids[:, 1:], verbose=0).history["loss"]
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux's unit
    print(
        f"{arguments.tokens:,} tokens: loss {loss:.2f}, {time.monotonic() - started:.0f} s, "
        f"peak memory {peak_kib * 1024 / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
