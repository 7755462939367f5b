"""The units in which a regression model learns.

A head's outputs start near 0 and move by about the learning rate in a step. So it cannot reach
large values, or tell close ones apart. It learns those as standard deviations from their mean.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_transformer_blocks.errors import invalid

_REACH = 10  # how much larger than 1 the outputs may be, and how much smaller their deviation


class ValueScale(NamedTuple):
    """A value is `mean + deviation * output`."""

    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def checked(cls, given: Any) -> "ValueScale":
        if np.shape(given) != (2,) or not np.isfinite(given).all() or given[1] <= 0:
            raise invalid("value_scale", f"must be a mean and a deviation above 0; got {given!r}.")
        return cls(*map(float, given))

    def suited_to(self, values: Sequence[float], is_trained: bool = False) -> "ValueScale":
        """This scale if a head can learn `values` in it, and otherwise their own.

        Another scale changes all that a trained head predicts, so close values are less of a cause.
        """
        closest = 1 / _REACH**3 if is_trained else 1 / _REACH
        outputs = self.outputs_for(values)
        is_near = np.sqrt(np.mean(outputs**2)) <= _REACH
        if is_near and (np.ptp(outputs) == 0 or outputs.std() >= closest):
            return self
        return ValueScale(float(np.mean(values)), float(np.std(values)) or 1.0)

    def outputs_for(self, values: Any) -> np.ndarray:
        return (np.array(values, "float64") - self.mean) / self.deviation
