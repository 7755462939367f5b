"""The processes of a MultiWorkerMirroredStrategy, which must all take the same decisions."""

import contextlib
import functools
from collections.abc import Iterator
from typing import IO, Any

import keras
import numpy as np

_BLOCK_BYTES = 1 << 20


class Workers:
    """Each method waits for all workers to call it. Without a cluster, there is one worker."""

    def __init__(self, strategy: Any) -> None:
        resolver = getattr(strategy, "cluster_resolver", None)
        jobs = {} if resolver is None else resolver.cluster_spec().as_dict()
        self._strategy = strategy
        self.count = max(len(jobs.get("chief", ())) + len(jobs.get("worker", ())), 1)
        chief = ("chief" if "chief" in jobs else "worker", 0)
        self.is_chief = (
            resolver is None or self.count == 1 or ((resolver.task_type, resolver.task_id) == chief)
        )

    def sum(self, values: Any) -> np.ndarray:
        values = np.asarray(values)
        if self.count == 1:
            return values
        import tensorflow as tf

        wide = values.astype("float64" if values.dtype.kind == "f" else "int64")
        return self._reduce(tf.constant(wide)).numpy()

    @functools.cached_property
    def _reduce(self) -> Any:
        import tensorflow as tf

        devices = self._strategy.num_replicas_in_sync // self.count

        @tf.function(autograph=False)
        def reduce(values: tf.Tensor) -> tf.Tensor:
            once = self._strategy.experimental_distribute_values_from_function(
                lambda context: values * int(context.replica_id_in_sync_group % devices == 0)
            )
            return self._strategy.reduce("SUM", once, axis=None)

        return reduce

    def from_chief(self, number: int) -> int:
        return int(self.sum(number if self.is_chief else 0))

    def agree_on(self, number: int) -> bool:
        return not self.sum(number != self.from_chief(number))

    def copy_from_chief(self, file: IO[bytes]) -> None:
        """The chief reads its `file`, and the others write theirs."""
        while self.count > 1:
            block = file.read(_BLOCK_BYTES) if self.is_chief else b""
            if not (size := self.from_chief(len(block))):
                return
            words = self.sum(np.frombuffer(block.ljust(_BLOCK_BYTES, b"\0"), "int64"))
            if not self.is_chief:
                file.write(words.tobytes()[:size])

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """Around what may fail on one worker, for which the others would then wait in vain."""
        try:
            yield
        except Exception:
            self.sum(1)
            raise
        if self.sum(0):
            raise ConnectionError("Another worker stopped with an error. Its output says why.")


@functools.cache
def workers_in(strategy: Any) -> Workers:
    return Workers(strategy)


def workers_of(model: keras.Model) -> Workers:
    return workers_in(getattr(model, "distribute_strategy", None))
