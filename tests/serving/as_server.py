"""Runs a SavedModel under TF Serving's conditions: `python as_server.py EXPORT < in > out`.

As in the server, XLA is off, this package is never imported, and the graph runs in a Session.
The input is a JSON list of `[signature, {input: rows}]`; the output has `{output: rows}` for each.
A lone surrogate in the input stands for a byte that is not UTF-8.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  (the server links its ops)


def disable_xla():
    library = ctypes.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))
    library._ZN10tensorflow21DisableXlaCompilationEv()


def answer(session, signature, inputs):
    feeds = {
        signature.inputs[name].name: np.array(
            [row.encode("utf-8", "surrogateescape") for row in rows], object
        )
        for name, rows in inputs.items()
    }
    outputs = session.run({name: info.name for name, info in signature.outputs.items()}, feeds)
    return {name: rows.tolist() for name, rows in outputs.items()}


def main():
    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def
        replies = [answer(session, signatures[name], rows) for name, rows in json.load(sys.stdin)]
    assert "keras_transformer_blocks" not in sys.modules
    # As strict as a REST client: valid UTF-8, and no NaN or infinity.
    json.dump(replies, sys.stdout, default=bytes.decode, allow_nan=False)


if __name__ == "__main__":
    main()
