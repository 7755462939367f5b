"""Runs SavedModels under TF Serving's conditions: `python as_server.py < in > out`.

As in the server, XLA is off, this package is never imported, and the graph runs in a Session.
The input is JSON: for each export's path, a list of `[signature, {input: rows}]`. The output has
`{output: rows}` in place of each. A lone surrogate in the input is a byte that is not UTF-8.
A list in place of the inputs holds the requests of several clients, which are batched.
With `--timed`, each reply comes in a list with its seconds.
"""

import ctypes
import json
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  (the server links its ops)


def disable_xla():
    library = ctypes.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))
    library._ZN10tensorflow21DisableXlaCompilationEv()


def encoded(row):
    return row.encode("utf-8", "surrogateescape") if isinstance(row, str) else row


def _run(session, signature, inputs):
    feeds = {
        signature.inputs[name].name: np.array(list(map(encoded, rows)), object)
        for name, rows in inputs.items()
    }
    return session.run({name: info.name for name, info in signature.outputs.items()}, feeds)


def answer(session, signature, inputs):
    return {name: rows.tolist() for name, rows in _run(session, signature, inputs).items()}


def answer_batched(session, signature, requests, allowed_sizes=(2, 3)):
    """As with large-batch splitting: merged, cut into batches, padded, and concatenated again."""
    merged = {name: [row for each in requests for row in each[name]] for name in requests[0]}
    counts, parts = [len(next(iter(each.values()))) for each in requests], []
    for start in range(0, sum(counts), allowed_sizes[-1]):
        count = min(sum(counts) - start, allowed_sizes[-1])
        more = min(size for size in allowed_sizes if size >= count) - count
        batch = {
            n: rows[start : start + count] + [rows[start]] * more for n, rows in merged.items()
        }
        parts.append({n: rows[:count] for n, rows in _run(session, signature, batch).items()})
    # NumPy refuses parts of different widths. The server mixes their rows up, or aborts.
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    ends = np.cumsum(counts)
    return [
        {name: rows[end - count : end].tolist() for name, rows in whole.items()}
        for count, end in zip(counts, ends, strict=True)
    ]


def answer_all(folder, requests):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        replies = []
        for name, rows in requests:
            start = time.perf_counter()
            run = answer_batched if isinstance(rows, list) else answer
            reply = run(session, signatures[name], rows)
            replies.append([reply, time.perf_counter() - start] if "--timed" in sys.argv else reply)
        return replies


def main():
    disable_xla()
    replies = {folder: answer_all(folder, own) for folder, own in json.load(sys.stdin).items()}
    assert "keras_transformer_blocks" not in sys.modules
    # As strict as a REST client: valid UTF-8, and no NaN or infinity.
    json.dump(replies, sys.stdout, default=bytes.decode, allow_nan=False)


if __name__ == "__main__":
    main()
