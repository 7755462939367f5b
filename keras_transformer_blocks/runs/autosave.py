"""When a run writes a checkpoint: after each round, every few minutes, and when told to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_transformer_blocks.backend.workers import Workers

_SECONDS_APART = 180.0
_LARGEST_SHARE = 0.05  # of the time; rounds that are too short for that share a checkpoint
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Autosave(keras.callbacks.Callback):
    """After saving, Ctrl-C raises KeyboardInterrupt and SIGTERM raises SystemExit.

    Without `save`, Ctrl-C still waits for the step to end, and SIGTERM is left alone.
    """

    def __init__(self, save: Callable[[], None] | None, workers: Workers) -> None:
        super().__init__()
        self._save, self._workers = save, workers
        self._signal = 0
        self._has_stepped = self._has_news = False
        self._saved_at, self._cost = time.monotonic(), 0.0

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A signal waits for the step to end, since half a step's update is not worth saving."""
        is_main = threading.current_thread() is threading.main_thread()
        caught = _SIGNALS if self._save else (signal.SIGINT,)
        usual = {each: signal.signal(each, self._on_signal) for each in caught if is_main}
        try:
            yield
        finally:
            for each, handler in usual.items():
                signal.signal(each, handler or signal.SIG_DFL)

    def _on_signal(self, number: int, frame: object) -> None:
        is_second_ctrl_c = number == self._signal == signal.SIGINT
        self._signal = number  # also if it raises now: a garbage collector's hook swallows that
        if is_second_ctrl_c or (not self._has_stepped and self._workers.count == 1):
            raise _ending(number)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._has_stepped = self._has_news = True
        self._save_if_due(_SECONDS_APART)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._save_if_due(_SECONDS_APART)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._has_news = True
        is_last = self.model.stop_training or epoch + 1 >= self.params["epochs"]
        self._save_if_due(0.0, at_any_cost=is_last)

    def _save_if_due(self, seconds_apart: float, at_any_cost: bool = False) -> None:
        wait = max(seconds_apart, self._cost / _LARGEST_SHARE)
        self._vote(at_any_cost or time.monotonic() - self._saved_at >= wait)

    def stop_if_signaled(self) -> None:
        self._vote(False)

    def _vote(self, is_due: bool) -> None:
        wishes = [is_due, *(self._signal == each for each in _SIGNALS)]
        is_due, *signaled = self._workers.sum(wishes)
        if self._save and self._has_news and (is_due or any(signaled)):
            started = time.monotonic()
            self._save()
            self._saved_at, self._has_news = time.monotonic(), False
            self._cost = self._saved_at - started
        for number, was_sent in zip(_SIGNALS, signaled, strict=True):
            if was_sent:
                raise _ending(number)


def _ending(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
