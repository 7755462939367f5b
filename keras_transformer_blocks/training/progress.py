"""What a run is doing, on standard error: a bar in a terminal, and lines in a log."""

import sys
import threading
import time
from typing import Any

import keras
from tqdm import tqdm

from keras_transformer_blocks.training.metrics import TokenMean, local_value
from keras_transformer_blocks.training.schedules import BudgetScheduler

_LONGEST_SILENCE = 20.0  # seconds, in a log
_SECONDS_APART = 0.1
_FORMAT = "{percentage:3.0f}%|{bar:20}| {desc}"
_VALIDATION = {
    "val_loss": "loss {:.3f}",
    "val_perplexity": "perplexity {:.2f}",
    "val_accuracy": "accuracy {:.1%}",
    "val_f1": "F1 {:.1%}",
    "val_bleu": "BLEU {:.1f}",
}


class Status:
    """A thread logs `doing` after each silence, since no callback runs while a model compiles."""

    def __init__(self, verbose: bool) -> None:
        self.doing = "Opening the run folder."
        self.verbose, self._said_at, self._over = bool(verbose), time.monotonic(), threading.Event()

    def __enter__(self) -> "Status":
        if self.verbose and not sys.stderr.isatty():
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def say(self, line: str) -> None:
        self._said_at = time.monotonic()
        if self.verbose:
            tqdm.write(line, file=sys.stderr)

    def _watch(self) -> None:
        while not self._over.wait(_LONGEST_SILENCE / 20):
            if time.monotonic() - self._said_at >= _LONGEST_SILENCE:
                self.say(self.doing)


class ProgressBar(keras.callbacks.Callback):
    """Shows loss, real tokens a second and time left, and prints a line after each validation."""

    def __init__(self, status: Status, schedule: BudgetScheduler, steps_per_pass: int) -> None:
        super().__init__()
        self._status, self._schedule, self._steps_per_pass = status, schedule, steps_per_pass

    def on_train_begin(self, logs: Any = None) -> None:
        self._bar = tqdm(total=1.0, bar_format=_FORMAT, file=sys.stderr, miniters=0, disable=None)
        self._steps, self._tokens, self._rates = 0, 0.0, "compiling the model"
        # What the loss is a mean of.
        self._loss, self._shown_at = self.model.metrics[0], 0.0
        self._unit = "tokens" if isinstance(self._loss, TokenMean) else "texts"
        self._show(self._rates, at_once=True)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._counted = 0.0  # Keras resets the metrics here

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps += 1  # that were seen
        now, progress = time.monotonic(), self._schedule.progress
        is_compiling = self._steps <= self._schedule.compiling_steps
        is_last = progress >= 1 or batch + 1 >= self.params["steps"]
        if now - self._shown_at < _SECONDS_APART and not (is_compiling or is_last):
            return
        counted, self._shown_at = local_value(self.model, self._loss.count), now
        new_tokens, self._counted = counted - self._counted, counted
        if is_compiling:  # such steps say nothing about the speed
            self._started, self._progress_at_start = now, progress
            self._rates = f"loss {logs['loss']:.3f}" if is_last else self._rates
            return
        self._tokens += new_tokens
        elapsed = now - self._started
        left = elapsed * (1 - progress) / max(progress - self._progress_at_start, 1e-9)
        self._rates = (
            f"loss {logs['loss']:.3f}, {self._tokens / elapsed:,.0f} {self._unit}/s, "
            f"{tqdm.format_interval(left)} left"
        )
        self._show(self._rates)

    def on_test_begin(self, logs: Any = None) -> None:
        self._show("validating", at_once=True)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        line = f"epoch {self._schedule.steps / self._steps_per_pass:.1f}: loss {logs['loss']:.3f}"
        shown = [form.format(logs[name]) for name, form in _VALIDATION.items() if name in logs]
        self._status.say(line + (f"; validation {', '.join(shown)}" if shown else ""))
        self._show(self._rates)

    def on_train_end(self, logs: Any = None) -> None:
        if self._bar.disable and self._steps:
            self._status.say(self._status.doing)
        self._bar.close()

    def _show(self, text: str, at_once: bool = False) -> None:
        share = self._schedule.progress
        meter = tqdm.format_meter(share, 1.0, 0, prefix=text, ascii=True, bar_format=_FORMAT)
        self._status.doing = meter
        self._bar.set_description_str(text, refresh=at_once)
        self._bar.update(share - self._bar.n)
