"""What the tasks of an encoder share: they read whole texts, and say when they could not."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import LONG_TEXTS
from keras_transformer_blocks.errors import spelled
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.limits import TOKENS, tokens_up_to
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.tasks import bridge, inputs, prediction
from keras_transformer_blocks.tasks.base import WARMUP_TEXTS, Outputs
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.windows import Reader, Windows

MOST_SERVED_BYTES = 500_000  # of a row, so that one client cannot hold up a shared batch
LIST_OPTIONS = {"long_texts": "windows", "max_items": None}  # of a task that gives lists


class EncoderTask(Task):
    _known_options: ClassVar[Mapping[str, Any]] = {"long_texts": "windows"}
    _output: Any = "text"  # the one of `_run`'s that `predict` gives

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super()._checked_options(options)
        checks.check_choice("long_texts", options["long_texts"], LONG_TEXTS)
        if options.get("max_items") is not None:
            checks.check_count("max_items", options["max_items"])
        return options

    def _reader(self, options: Mapping[str, Any]) -> Reader:
        is_whole = options["long_texts"] == "windows"
        return Reader(self.tokenizer, self.max_length, is_whole, options.get("bytes_per_text"))

    def _outputs_of(self, windows: Windows) -> tf.Tensor:
        """`(windows, features)`, from a model that pools."""
        types = windows.types if self.model.num_token_types else None

        def of_slice(start: tf.Tensor, stop: tf.Tensor) -> list[tf.Tensor]:
            own_types = None if types is None else types[start:stop]
            return [bridge.outputs(self.model, windows.ids[start:stop], own_types)]

        return windows.map(of_slice)[0]

    def predict(self, texts: Iterable[Any], **options: Any) -> list[Any]:
        rows = self.predict_details(texts := list(inputs.several(texts)), **options)
        self._warn_of_truncation(texts, rows)
        return [row[self._output] for row in rows]

    def _warn_of_truncation(self, texts: list[Any], rows: Sequence[Mapping[str, Any]]) -> None:
        only = f"only the first {self.max_length} tokens of a text are read."
        causes = {
            "input": prediction.Cause(f"with this {spelled('long_texts')}, {only}"),
            "items": prediction.Cause(f"their lists end at {spelled('max_items')}."),
        }
        prediction.warn_by_reason(texts, rows, causes)

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        return {"serving_default": self._served(self._run, options)}

    def _served(
        self,
        run: Callable[..., Outputs],
        options: dict[str, Any],
        shapes: Mapping[str, Sequence[int]] = {},
        names: Sequence[str] = ("text",),
    ) -> Signature:
        """`run` for the texts of these `names`, with the limits that only an export has.

        `shapes` are the largest that a row can have, for each output that is a list.
        """
        limits = {"bytes_per_text": MOST_SERVED_BYTES}
        if "max_items" in options:
            limits["max_items"] = self._most_served_items(options)
        longest = MOST_SERVED_BYTES if self._reader(options).is_whole else self.max_length
        return Signature(
            functools.partial(run, **options | limits),
            dict.fromkeys(names, WARMUP_TEXTS),
            rows_at_once(1),
            shapes=shapes,
            work={TOKENS: tokens_up_to(longest)},
            row_limits=limits,
        )

    def _most_served_items(self, options: Mapping[str, Any]) -> int:
        return options["max_items"] or self.max_length


def flags(was_cut: tf.Tensor, overflows: Any = False) -> Outputs:
    """Whether each row is `truncated`, and why."""
    reason = tf.where(was_cut, "input", tf.where(overflows, "items", ""))
    return {"truncated": reason != "", "reason": reason}


def with_lists(
    lists: Mapping[str, tf.RaggedTensor], was_cut: tf.Tensor, max_items: int | None
) -> Outputs:
    """Lists of equal lengths, padded; their `length`; and the `flags` of their rows."""
    whole = lengths_of(next(iter(lists.values())))
    length = whole if max_items is None else tf.minimum(whole, max_items)
    padded = {name: values[:, :max_items].to_tensor() for name, values in lists.items()}
    return {**padded, "length": length, **flags(was_cut, whole > length)}
