"""What `train` needs to know of a task and its examples."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import keras

from keras_transformer_blocks.data.batches.batching import Batches, Batching
from keras_transformer_blocks.data.batches.sequences import Sequences
from keras_transformer_blocks.runs.plan import Plan, Recipe
from keras_transformer_blocks.runs.stored import Run
from keras_transformer_blocks.runs.token_cache import Encode
from keras_transformer_blocks.text.naive_bayes import NaiveBayes
from keras_transformer_blocks.training.rising_dropout import RisingDropout


class Trainee(Protocol):
    """What training reads and changes in a task."""

    model: Any
    max_length: int
    history: list[dict[str, float]]
    made_with: dict[str, Any]  # arguments that leave no trace in the model's config
    rising_dropout: RisingDropout | None
    naive_bayes: NaiveBayes | None


@dataclasses.dataclass
class Job:
    task: Trainee
    recipe: Recipe
    examples: Mapping[str, Callable[[], Iterable[Any]]]  # for "training", and any for "validation"
    encode: Encode
    batches: Callable[[list[Sequences], Batching], Batches]
    weigh: Callable[[Batches, list[Sequences], Any], Batches]  # by a `class_weight`
    start: Callable[[list[Sequences]], None]  # before the first step, with the training ids
    # After the last step, with the training and any validation ids. It may have a line to say.
    finish: Callable[[Plan, list[Sequences], list[Sequences]], str | None]
    as_run: Callable[[], Run]
    as_finished_run: Callable[[], Run]  # in float32, without optimizer or adapters
    callbacks: Sequence[keras.callbacks.Callback]
    asked: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of a task to be resumed
    greeting: str = ""

    @functools.cached_property
    def tokenizing(self) -> str:
        """A digest of all that the ids of an example depend on."""
        run = self.as_run()
        shaping = [run.settings.get(name) for name in ("max_length", "prefix", "labels")]
        shaping += [run.settings["context"]] if run.settings.get("context") else []
        digest = hashlib.sha256(json.dumps([run.task, *shaping]).encode())
        for tokenizer in run.tokenizers.values():
            digest.update(b"\0".join(tokenizer.piece_bytes.all))
        return digest.hexdigest()
