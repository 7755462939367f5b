"""The loss and the learning-rate schedules, for use with plain `compile()` and `fit()`."""

from keras_transformer_blocks.training.loss import TokenCrossEntropy
from keras_transformer_blocks.training.precision import preferred_dtype
from keras_transformer_blocks.training.schedules import BudgetScheduler, PaperSchedule

__all__ = ["BudgetScheduler", "PaperSchedule", "TokenCrossEntropy", "preferred_dtype"]
