"""Python text to TensorFlow strings, and the repair of invalid ones."""

from typing import Any

import numpy as np
import tensorflow as tf


def as_strings(texts: Any) -> tf.Tensor:
    """A string tensor, from a tensor or from Python strings or bytes of any nesting."""
    if tf.is_tensor(texts):
        return texts
    return tf.constant(np.frompyfunc(_as_bytes, 1, 1)(np.array(texts, dtype=object)), tf.string)


def _as_bytes(text: Any) -> bytes:
    if isinstance(text, str):
        return text.encode("utf-8", "surrogatepass")  # half a pair becomes bytes to repair
    if isinstance(text, bytes):
        return text
    raise ValueError(f"Expected text; got {text!r}.")


def repair_utf8(texts: tf.Tensor) -> tf.Tensor:
    """Replace bytes that are not UTF-8 with U+FFFD."""
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
