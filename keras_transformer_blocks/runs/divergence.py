"""Whether a run has diverged, as weights do long before they overflow, and how it can go on."""

from keras_transformer_blocks.errors import mistake
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.plan import Plan
from keras_transformer_blocks.runs.state import TrainerState

_BLOWN_UP = 100  # times a run's first loss
_ANEW = "Start anew, with `--overwrite` (in Python, `overwrite=True`) and without `--resume`"
_IN_FLOAT16 = (
    "The model may overflow in float16: use `--precision bfloat16` or `--precision float32` (in "
    "Python, another `dtype`). Otherwise: "
)


def check_has_not_diverged(history: list[dict[str, float]]) -> None:
    """A run ends with its best weights, so one sound validation is enough."""
    validations = [each for each in history if "val_loss" in each] or history[-1:]
    if validations and all(_has_blown_up([history[0], each]) for each in validations):
        raise FloatingPointError(f"Training diverged: the loss rose over {_BLOWN_UP}-fold.")


def check_can_be_rescued(start: Checkpoint, plan: Plan) -> None:
    """A lower rate does not bring back weights that have diverged."""
    if _lowers_rate(start, plan) and _has_blown_up(start.state.history):
        raise mistake("resume", f"The weights in {start.path} have diverged. {_ANEW}.")


def recovery_hint(
    model: BaseModel, plan: Plan, start: Checkpoint | None, saved: TrainerState | None
) -> str:
    """What to do after a loss that is not finite. `saved` is the latest checkpoint's state."""
    first = _IN_FLOAT16 if model.compute_dtype == "float16" else ""
    usual = plan.usual_rate(model)
    lower = f"a learning rate below {plan.learning_rate:g} (the default is {usual:.2g})"
    if saved is None:
        return f"{first}Use {lower}."
    if _has_blown_up(saved.history) or (start and _lowers_rate(start, plan)):
        return f"{first}The checkpoint's weights have diverged too. {_ANEW}, and with {lower}."
    return f"{first}Go on from step {saved.steps:,} with `--resume` and {lower}."


def _lowers_rate(start: Checkpoint, plan: Plan) -> bool:
    return plan.learning_rate < start.plan.learning_rate


def _has_blown_up(history: list[dict[str, float]]) -> bool:
    losses = [each[name] for each in history for name in ("loss", "val_loss") if name in each]
    return bool(losses) and losses[-1] > _BLOWN_UP * max(losses[0], 1)
