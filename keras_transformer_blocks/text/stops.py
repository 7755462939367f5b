"""Cutting an output at its first stop string."""

from collections.abc import Sequence
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.text.strings import as_valid_text, literal, without

_MOST_BYTES = 1000


def checked_stops(stop: Any) -> tuple[str, ...]:
    stops = () if stop is None else tuple(stop) if isinstance(stop, list | tuple) else (stop,)
    if not all(isinstance(each, str) and each for each in stops):
        raise invalid("stop", f"must be a list of texts that are not empty; got {stop!r:.60}.")
    if len(as_valid_text("".join(stops)).encode()) > _MOST_BYTES:
        raise invalid("stop", f"may have at most {_MOST_BYTES:,} bytes in all.")
    return tuple(map(as_valid_text, stops))


def before_stop(texts: tf.Tensor, stops: Sequence[str]) -> tf.Tensor:
    return without(texts, f"(?s)(?:{'|'.join(map(literal, stops))}).*") if stops else texts


def settled(text: str, stops: Sequence[str]) -> str:
    """An unfinished output, without an ending that may yet turn out to begin a stop string."""
    sizes = (n for stop in stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
    return text[: len(text) - max(sizes, default=0)]
