"""What translation and generation share: the search's options, also row by row in an export."""

import abc
import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.decoding.options import (
    OPTIONS,
    SAMPLING_OPTIONS,
    check_value,
    given_options,
)
from keras_transformer_blocks.serving.export import Signature
from keras_transformer_blocks.serving.limits import NEW_TOKENS, Count, Tensors, for_each_row
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.tasks.base import WARMUP_TEXTS, Outputs
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.text.tokenizer import Tokenizer

# One client's row must not hold up a shared batch without end.
MOST_SERVED_TOKENS = 2048
# The inputs of `with_options`, in which each is `off` by that value. A REST client has to send them
# all, so a new option needs a new signature.
_SERVED_OPTIONS = (
    "max_new_tokens",
    "temperature",
    "top_k",
    "top_p",
    "seed",
    "repetition_penalty",
    "no_repeat_ngram_size",
)
# A task gives one output a row, and has its own default for `beams`.
_OPTIONS = {name: o.default for name, o in OPTIONS.items() if name != "n_best"} | {"beams": None}


class GeneratingTask(Task):
    _default_beams: ClassVar[int]
    _known_options: ClassVar[Mapping[str, Any]] = _OPTIONS

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        default_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model, tokenizer, max_length=max_length)
        self.default_options = dict(default_options or {})
        self._checked_options({})

    @abc.abstractmethod
    def _write(
        self, text: tf.Tensor, max_new_tokens: tf.Tensor, ceiling: int, **search: Any
    ) -> Outputs:
        """`text`, `score`, `truncated` and `reason`. A row's `max_new_tokens` is 0 by default.

        A row that would go on past `ceiling` tokens is truncated.
        """

    def _checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super()._checked_options({**self._defaults_beside(options), **options})
        if options["temperature"] == 0:  # the usual search, as in `with_options`
            options.update(dict.fromkeys(SAMPLING_OPTIONS))
        if options["beams"] is None:
            options["beams"] = 1 if _samples(options) else self._default_beams
        # These check the options before any work.
        search = given_options(type(self).__name__, {name: options[name] for name in _OPTIONS})
        for name, value in search.items():
            check_value(name, value)
        return options

    def _defaults_beside(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A caller who asks for beams overrules default sampling, and the reverse."""
        overruled: Collection[str] = ()
        if given.get("beams") is not None:
            overruled = SAMPLING_OPTIONS
        elif _samples(given):
            overruled = ["beams"]
        return {name: v for name, v in self.default_options.items() if name not in overruled}

    def _run(self, text: tf.Tensor, **options: Any) -> Outputs:
        options["max_new_tokens"] = tf.fill(tf.shape(text), int(options["max_new_tokens"] or 0))
        if options["seed"] is not None:
            # The same for every row, so that no result depends on its place in the batch.
            options["seed"] = tf.fill(tf.shape(text), int(options["seed"]))
        return self._write(text, ceiling=tf.int32.max, **options)

    def _signatures(self, options: dict[str, Any]) -> dict[str, Signature]:
        example = {name: [OPTIONS[name].off] * 2 for name in _SERVED_OPTIONS}
        example["temperature"] = [0.0, 1.0]  # a row for each search
        plain = Signature(
            functools.partial(self._run, **options),
            {"text": WARMUP_TEXTS},
            rows_at_once(options["beams"]),
            work=new_tokens(options["max_new_tokens"] or 0),
        )
        run = functools.partial(self._run_with_options, options)
        with_options = plain._replace(function=run, example={**plain.example, **example})
        return {"serving_default": plain, "with_options": with_options}

    def _run_with_options(self, fixed: dict[str, Any], text: tf.Tensor, **rows: Any) -> Outputs:
        asked = rows.pop("max_new_tokens")
        rows = {name: _repaired(name, values) for name, values in rows.items()}
        own_limit = int(fixed["max_new_tokens"] or 0)
        rows["max_new_tokens"] = tf.where(asked > 0, asked, own_limit)
        ceiling = max(MOST_SERVED_TOKENS, own_limit)
        return self._write(text, ceiling=ceiling, **{**fixed, **rows})


def new_tokens(usual: int) -> dict[str, Count]:
    """What a request's rows may write, if one that asks for nothing gets `usual` tokens."""

    def count(inputs: Tensors) -> tf.Tensor:
        asked = inputs.get("max_new_tokens", for_each_row(0)(inputs))
        return tf.where(asked > 0, tf.minimum(asked, max(MOST_SERVED_TOKENS, usual)), usual)

    return {NEW_TOKENS: count}


def _samples(options: Mapping[str, Any]) -> bool:
    asks = any(options.get(name) is not None for name in SAMPLING_OPTIONS)
    return asks and options.get("temperature") != 0


def _repaired(name: str, values: tf.Tensor) -> tf.Tensor:
    """A server may not refuse one row, so a value out of range becomes the nearest allowed."""
    option = OPTIONS[name]
    if values.dtype.is_floating:
        values = tf.where(tf.math.is_nan(values), option.off, values)
    kind = type(option.off)
    return tf.clip_by_value(values, kind(option.lowest), kind(option.highest))
