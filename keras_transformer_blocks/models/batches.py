"""What Keras would misread in a model's data: ragged ids, and `class_weight` per token."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, padded, without_wrapping
from keras_transformer_blocks.errors import invalid, mistake


class Preparation(NamedTuple):
    pad_inputs: Callable[[Any], Any]
    ignored_label: int
    class_weights: np.ndarray | None

    def of_arrays(self, x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        x, y = self.pad_inputs(x), without_wrapping(padded(y, self.ignored_label))
        if self.class_weights is None:
            return x, y, padded(sample_weight, 0)
        if sample_weight is not None:
            raise mistake("class_weight", "Give `class_weight` or `sample_weight`, not both.")
        if y is None:
            raise invalid(
                "class_weight",
                "needs labels, in arrays, a `tf.data.Dataset` or a `PyDataset`. "
                "Other data can yield a weight for each token: `(inputs, labels, weights)`.",
            )
        return x, y, _looked_up(self.class_weights, y)

    def of_batch(self, batch: Any) -> Any:
        prepared = self.of_arrays(*keras.utils.unpack_x_y_sample_weight(batch))
        return keras.utils.pack_x_y_sample_weight(*prepared)


def call_prepared(
    method: Callable[..., Any],
    preparation_for: Callable[[Any], Preparation],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call Keras's `fit`, or another such `method`, with its data prepared."""
    call = inspect.signature(method).bind(*args, **kwargs)
    given = call.arguments
    preparation = preparation_for(given.get("class_weight"))
    if preparation.class_weights is not None:
        del given["class_weight"]
    if _is_dataset(given.get("x")):
        given["x"] = _dataset(given["x"], preparation)
    else:
        names = ("x", "y", "sample_weight")
        arrays = zip(names, preparation.of_arrays(*map(given.get, names)), strict=True)
        given.update({name: value for name, value in arrays if value is not None})
        if preparation.class_weights is not None and (share := given.get("validation_split")):
            weights = given["sample_weight"]  # as in Keras, they do not apply to validation
            weights[math.floor(len(weights) * (1 - share)) :] = 1
    validation, unweighted = given.get("validation_data"), preparation._replace(class_weights=None)
    if _is_dataset(validation):
        given["validation_data"] = _dataset(validation, unweighted)
    elif isinstance(validation, tuple | list):
        given["validation_data"] = unweighted.of_batch(validation)
    return method(*call.args, **call.kwargs)


def _is_dataset(data: Any) -> bool:
    return isinstance(data, keras.utils.PyDataset) or hasattr(data, "element_spec")


def _dataset(data: Any, preparation: Preparation) -> Any:
    is_weighted = preparation.class_weights is not None
    if isinstance(data, keras.utils.PyDataset):
        return _PreparedPyDataset(data, preparation) if is_weighted else data
    specs = keras.tree.flatten(data.element_spec)
    if not is_weighted and not any(hasattr(spec, "ragged_rank") for spec in specs):
        return data
    if not hasattr(data, "map"):  # a distributed one, whose steps do their own padding
        return data if not is_weighted else preparation.of_arrays(data, None, None)
    return data.map(lambda *batch: preparation.of_batch(batch))


class _PreparedPyDataset(keras.utils.PyDataset):
    def __init__(self, data: keras.utils.PyDataset, preparation: Preparation) -> None:
        super().__init__(data.workers, data.use_multiprocessing, data.max_queue_size)
        self._data, self._preparation = data, preparation
        self.on_epoch_begin, self.on_epoch_end = data.on_epoch_begin, data.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        return self._data.num_batches

    def __getitem__(self, index: int) -> Any:
        return self._preparation.of_batch(self._data[index])


def _looked_up(table: np.ndarray, labels: Any) -> Tensor:
    """The weight of each label's class. A label outside the table is one that does not count."""
    if type(labels).__name__ == "SymbolicTensor":  # inside `Dataset.map`, on any backend
        import tensorflow as tf

        take, xp = tf.gather, tf.experimental.numpy
    else:
        take, xp = np.take, np
        labels = ops.convert_to_numpy(labels) if ops.is_tensor(labels) else np.asarray(labels)
    if len(labels.shape) == 3:
        labels = labels[..., 0] if labels.shape[-1] == 1 else xp.argmax(labels, axis=-1)
    return take(table, xp.clip(xp.asarray(labels, "int32"), 0, len(table) - 1))
