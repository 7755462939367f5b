import types

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.training import schedules
from keras_transformer_blocks.training.optimizers import WarmupAdamW
from tests.helpers import array

pytestmark = pytest.mark.any_backend


def rates_used(schedule, on_step=lambda: None, optimizer=None, **length):
    """With a constant gradient of 1, SGD moves the weight by exactly the learning rate."""
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile(optimizer or keras.optimizers.SGD(1.0), lambda _, output: -output)
    positions = [0.0]

    class Record(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            positions.append(self.model.get_weights()[0].item())
            on_step()

    ones = np.ones((10, 1), "float32")
    callbacks = [Record(), *([schedule] if schedule else [])]
    model.fit(ones, ones, batch_size=1, callbacks=callbacks, verbose=0, **length)
    return np.diff(positions), model


def test_paper_schedule_equals_the_formula():
    schedule = ktb.training.PaperSchedule(512, 4000)
    restored = keras.optimizers.schedules.deserialize(
        keras.optimizers.schedules.serialize(schedule)
    )
    for step in (1, 100, 4000, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert array(restored(step - 1)) == pytest.approx(expected, rel=1e-5)


def test_budget_schedule_spans_the_epochs():
    rates, model = rates_used(ktb.training.BudgetScheduler(warmup_steps=4), epochs=4)
    expected = [min((step + 1) / 4, 1, (1 - step / 40) / 0.7) for step in range(40)]
    np.testing.assert_allclose(rates, expected, atol=1e-5)
    assert array(model.optimizer.learning_rate) == 1.0


def test_budget_schedule_spans_the_minutes_and_stops(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(schedules, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))

    def three_seconds_pass():
        clock[0] += 3

    rates, _ = rates_used(ktb.training.BudgetScheduler(1), three_seconds_pass, epochs=1000)
    assert len(rates) == 21  # the first step is off the clock
    assert rates.max() == pytest.approx(1) and rates[0] < 0.01
    assert rates[-1] == pytest.approx(0.05 / 0.7, rel=1e-3)


def test_budget_schedule_refuses_a_second_schedule():
    optimizer = keras.optimizers.SGD(ktb.training.PaperSchedule(16))
    with pytest.raises(ValueError, match="not a schedule"):
        rates_used(ktb.training.BudgetScheduler(1), optimizer=optimizer)


def test_the_default_optimizer_warms_up():
    rates, _ = rates_used(None, optimizer=WarmupAdamW(4, learning_rate=1.0, weight_decay=0.0))
    np.testing.assert_allclose(rates[:6], [0.25, 0.5, 0.75, 1, 1, 1], atol=1e-3)
