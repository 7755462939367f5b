"""A progress bar for the whole run, on standard error."""

import sys
import time
from typing import Any

import keras
from tqdm import tqdm

from keras_transformer_blocks.training.metrics import TokenMean, local_value
from keras_transformer_blocks.training.schedules import BudgetScheduler

_SECONDS_BETWEEN_LOG_LINES = 30.0
_VALIDATION = {
    "val_loss": "loss {:.3f}",
    "val_perplexity": "perplexity {:.2f}",
    "val_accuracy": "accuracy {:.1%}",
    "val_f1": "F1 {:.1%}",
}


class ProgressBar(keras.callbacks.Callback):
    """Shows loss, real tokens a second and time left, and prints a line after each validation.

    A terminal gets a bar that redraws itself. A log file gets it as a line now and then.
    """

    def __init__(self, schedule: BudgetScheduler, steps_per_pass: int) -> None:
        super().__init__()
        self._schedule = schedule
        self._steps_per_pass = steps_per_pass

    def on_train_begin(self, logs: Any = None) -> None:
        self._format = "{percentage:3.0f}%|{bar:20}| {desc}"
        self._status = "compiling the model"
        self._bar = tqdm(
            total=1.0,
            desc=self._status,
            bar_format=self._format,
            file=sys.stderr,
            miniters=0,
            disable=not sys.stderr.isatty(),
        )
        self._steps, self._tokens = 0, 0.0
        # What the loss is a mean of.
        self._unit = "tokens" if isinstance(self.model.metrics[0], TokenMean) else "texts"
        self._logged = time.monotonic()

    def say(self, line: str) -> None:
        tqdm.write(line, file=sys.stderr)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._counted = 0.0  # Keras resets the metrics here

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps += 1
        counted = local_value(self.model, self.model.metrics[0].count)
        new_tokens, self._counted = counted - self._counted, counted
        now, progress = time.monotonic(), self._schedule.progress
        if self._steps <= self._schedule._compiling_steps:  # they say nothing about the speed
            self._started = self._logged = now
            self._progress_at_start = progress
            return
        self._tokens += new_tokens
        elapsed = now - self._started
        left = elapsed * (1 - progress) / max(progress - self._progress_at_start, 1e-9)
        self._status = (
            f"loss {logs['loss']:.3f}, {self._tokens / elapsed:,.0f} {self._unit}/s, "
            f"{tqdm.format_interval(left)} left"
        )
        if not self._bar.disable:
            self._bar.set_description_str(self._status, refresh=False)
            self._bar.update(progress - self._bar.n)
        elif now - self._logged >= _SECONDS_BETWEEN_LOG_LINES:
            self._log_bar()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        line = f"epoch {self._schedule._steps / self._steps_per_pass:.1f}: loss {logs['loss']:.3f}"
        shown = [form.format(logs[name]) for name, form in _VALIDATION.items() if name in logs]
        line += f"; validation {', '.join(shown)}" if shown else ""
        self.say(line)

    def on_train_end(self, logs: Any = None) -> None:
        if self._bar.disable and self._steps:
            self._log_bar()
        self._bar.close()

    def _log_bar(self) -> None:
        self._logged = time.monotonic()
        line = tqdm.format_meter(
            self._schedule.progress,
            1.0,
            0,
            prefix=self._status,
            ascii=True,
            bar_format=self._format,
        )
        print(line, file=sys.stderr, flush=True)
