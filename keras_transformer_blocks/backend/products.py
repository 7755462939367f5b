"""The products with a model's weight matrices, which an export may compute in another way."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import keras

from keras_transformer_blocks.backend.tensors import Tensor

Product = Callable[[Tensor], Tensor]
# From a weight, and whether it is to be transposed, to its product. None keeps the usual one.
Replacer = Callable[[keras.Variable, bool], Product | None]
_replacer: contextvars.ContextVar[Replacer | None] = contextvars.ContextVar(
    "replacer", default=None
)


@contextlib.contextmanager
def replacing(replacer: Replacer | None) -> Iterator[None]:
    token = _replacer.set(replacer)
    try:
        yield
    finally:
        _replacer.reset(token)


def current_replacer() -> Replacer | None:
    return _replacer.get()


def replacement(weight: keras.Variable, transposed: bool = False) -> Product | None:
    replacer = _replacer.get()
    return None if replacer is None else replacer(weight, transposed)
