"""Models that write tokens, and their `generate()`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from keras_transformer_blocks.backend import compiling
from keras_transformer_blocks.backend.loops import drop, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor, is_traced, known_values
from keras_transformer_blocks.decoding import stops
from keras_transformer_blocks.decoding.beam import Finished, beam_search
from keras_transformer_blocks.decoding.options import DEFAULT_NEW_TOKENS, takes_search_options
from keras_transformer_blocks.decoding.request import (
    NO_TOKEN,
    Request,
    checked_end_ids,
    checked_options,
    option_tensors,
)
from keras_transformer_blocks.decoding.results import no_results, results
from keras_transformer_blocks.decoding.searching import beams_of, most_steps
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.composite import serialized
from keras_transformer_blocks.layers.embedding import TokenEmbedding, check_ids
from keras_transformer_blocks.layers.stepping import NoCacheError
from keras_transformer_blocks.models import search_steps
from keras_transformer_blocks.models.base import position_limit_of
from keras_transformer_blocks.models.fitting import Pass, has_own_call
from keras_transformer_blocks.models.heads import VocabularyHead
from keras_transformer_blocks.models.inference import compiled_for
from keras_transformer_blocks.models.inputs import id_matrix

# That JAX compiles a search for. It doubles from there, so new limits seldom do.
_FEWEST_STEPS = 64
_SHORT = 1000  # tokens. Inputs up to this length get a smaller graph, which is traced sooner.


class GeneratingModel(VocabularyHead):
    """A model with a `decoder`. A subclass says what `_context` that has, for a search's source."""

    _stack_names: ClassVar[tuple[str, ...]] = ("decoder",)
    _label_smoothing = 0.1
    _new_tokens_by_default = (0, DEFAULT_NEW_TOKENS)  # for each source token, and so many more

    def __init__(
        self,
        *args: Any,
        tie_embeddings: bool = True,
        start_id: int = 2,
        end_id: int | Sequence[int] = 3,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self.tie_embeddings = tie_embeddings
        self.start_id = checks.check_count("start_id", start_id, minimum=0)
        self.end_id, *self._other_end_ids = checked_end_ids(end_id)

    @property
    def end_ids(self) -> tuple[int, ...]:
        """`end_id`, and any others that end an output too."""
        return self.end_id, *self._other_end_ids

    def _add_output(self, size: int, output_bias: bool = False) -> None:
        checks.check_special_ids(size, start_id=self.start_id, end_id=max(self.end_ids))
        self.head = None if self.tie_embeddings else self._new_embedding(size, "output_embedding")
        self._add_bias(output_bias, size)

    @property
    def _target_embedding(self) -> TokenEmbedding:
        return self.embedding

    @property
    def output_embedding(self) -> TokenEmbedding:
        return self._target_embedding if self.head is None else self.head

    @compiling.without_autograph
    @takes_search_options
    def generate(self, ids: Any, *, first_choices: Any = None, **options: Any) -> dict[str, Tensor]:
        """Generate a target for each source, or continue each prompt, with a key-value cache.

        It runs on every backend, and inside a `tf.function`. `max_new_tokens`, and the arguments
        from `temperature` on, take one value or one for each row. With a part that cannot step, or
        a subclass's own `call`, there is no cache, and each step reads all the tokens so far.

        Args:
            ids: `(batch, length)` with padding, or lists of different lengths.
            first_choices: Booleans `(batch, vocabulary)`: the tokens that each output may begin
                with. They share all the probability of that step.
            beams: 1 is greedy search, or sampling.
            max_new_tokens: The end token counts. By default twice the source's length plus 10,
                or 64 after a prompt. A learned position table ends the output sooner.
            min_new_tokens: The end token cannot come before so many others.
            first_id: Every output begins with this token.
            length_penalty: Outputs are ranked by `log_probability / length^length_penalty`.
            early_stopping: End a row's beam search as soon as it has `beams` finished outputs.
            renormalize: Share out the probability of tokens that are ruled out, such as padding.
            n_best: Return this many outputs for each row, best first, on a new second axis.
            temperature, top_k, top_p, seed: Any of these turns sampling on. Temperature 0 is
                greedy; `top_k=0` and `top_p=1` keep all tokens. One seed gives row `i` the seed
                `seed + i`.
            repetition_penalty: Above 1, lowers the logits of tokens that have occurred.
            no_repeat_ngram_size: No run of this many tokens occurs twice; 0 allows any.

        Returns:
            A dict of tensors. `ids` is `(batch, length)`: the new tokens with the end token, then
            padding. `lengths`, `ranking_scores`, `log_probabilities` and `truncated` (the limit
            came before the end token) are `(batch,)`.

        Example:
            >>> model = ktb.models.Transformer(50, 16, 1, num_heads=2, intermediate_dim=32)
            >>> model.generate([[5, 6, 3], [7, 3]], beams=4, n_best=2)["ranking_scores"].shape
            TensorShape([2, 2])
        """
        return generate_after(self, ids, (), options, first_choices)

    def _source(self, rows: Any) -> Any:
        """The ids that `generate()` was given, as an int32 matrix that the first stack can read."""
        ids, limit = id_matrix(rows, self.padding_id), position_limit_of(self.stacks[0])
        check_ids(ids, self.vocabulary_size)
        lengths = None if limit is None else known_values(_lengths(self, ids))
        if lengths is not None and lengths.max(initial=0) > limit:
            raise UsageError(
                f"A row has {lengths.max()} tokens, but the learned position table has "
                f"`max_length={limit}`. Shorten it; a task's `predict` does so and says so."
            )
        return ids

    def _prompts(self, source: Any) -> Tensor:
        """The tokens that the decoder reads first, padded on the left with NO_TOKEN."""
        return ops.full((ops.shape(keras.tree.flatten(source)[0])[0], 1), self.start_id, "int32")

    def _call_inputs(self, inputs: Any, ids: Tensor) -> Any:
        """The model's inputs, for the tokens so far."""
        return inputs, ids

    def _arguments(self) -> dict[str, Any]:
        ends = {"end_id": list(self.end_ids) if self._other_end_ids else self.end_id}
        return super()._arguments() | serialized(self, "tie_embeddings", "start_id") | ends


def default_limits(model: GeneratingModel, lengths: Any) -> Any:
    """From each source's own length, so that no row's result depends on its batch."""
    factor, more = model._new_tokens_by_default
    return factor * lengths + more


def generate_after(
    model: GeneratingModel,
    ids: Any,
    written: Any,
    options: Mapping[str, Any],
    first_choices: Any = None,
    **watching: Any,
) -> dict[str, Tensor]:
    """`generate()`, for outputs that follow the padded ids `written`. `()` is for none.

    `watching` may have an `automaton` with its `first_states`, and a listener's `ticket`.
    """
    given = checked_options("`generate()`", options)
    written = keras.tree.map_structure(ops.convert_to_tensor, written)

    def run() -> Finished:
        source = model._source(ids)
        first = keras.tree.flatten(source)[0]
        tensors, beams = option_tensors(given, ops.shape(first)[0]), beams_of(given)
        tensors |= keras.tree.map_structure(ops.convert_to_tensor, watching)
        checks.check_special_ids(model.output_vocabulary_size, first_id=given.get("first_id"))
        if first_choices is not None:
            tensors["first_choices"] = choices = ops.cast(first_choices, "bool")
            shape = (first.shape[0], model.output_vocabulary_size)
            if not checks.shapes_match(choices.shape, shape):
                raise invalid("first_choices", f"needs shape {shape}; got {tuple(choices.shape)}.")
        if first.shape[0] == 0:
            return no_results(beams)
        steps = most_steps(given, default_limits(model, first.shape[1] or 0))
        if has_own_call(model):
            request = _request(model, source, written, tensors, beams, steps)
            inputs = ids if isinstance(source, dict) else source
            return _found(search_steps.through_call(model, inputs, request), request, written)
        sizes = {"beams": beams, "steps": max(2 ** (steps - 1).bit_length(), _FEWEST_STEPS)}
        search = _search if is_traced(first) or first.shape[1] > _SHORT else _search_of_short
        with compiling.without_collecting():
            return compiled_for(model, search)((source, written, tensors), sizes)

    return compiling.for_inference(
        lambda: results(run(), given.get("n_best"), model.end_ids, model.padding_id)
    )


def _search(
    model: GeneratingModel, tensors: Any, sizes: Mapping[str, Any], longest: int | None = None
) -> Finished:
    source, written, options = tensors
    request = _request(model, source, written, options, sizes["beams"], sizes["steps"])
    context = model._context(source, Pass(longest))
    try:
        start = search_steps.with_cache(model, context, request, longest)
    except NoCacheError:
        start = search_steps.through_decoder(model, context, request)
    return _found(start, request, written)


_search_of_short = functools.partial(_search, longest=_SHORT + 3)  # a prompt gains three columns


def _found(start: tuple[Any, Any], request: Request, written: Any) -> Finished:
    """An output may repeat what was `written` before it, whatever the rules against repetition."""
    if not isinstance(written, tuple):
        request = request._replace(prompts=request.prompts[:, -1:])
    (step, state), own, end_id = start, request.options, request.end_ids[0]
    if "automaton" in own:
        step, state = stops.until_stop(step, state, own["automaton"], own["first_states"], end_id)
    if "ticket" in own:
        step = stops.told_to(own["ticket"], step, end_id)
    return beam_search(step, state, request)


def _request(
    model: GeneratingModel, source: Any, written: Any, options: Any, beams: Any, steps: Any
) -> Request:
    prompts, asked = model._prompts(source), options["max_new_tokens"]
    if not isinstance(written, tuple):
        written = ops.where(ops.equal(written, model.padding_id), NO_TOKEN, written)
        prompts = padded_in_front(ops.concatenate([prompts, written], axis=1))
    lengths = 0 if isinstance(source, dict) else _lengths(model, source)
    limits = ops.where(asked > 0, asked, default_limits(model, lengths))
    if (table := model.position_limit) is not None:  # the last token needs no position
        limits = ops.minimum(limits, table + 1 - ops.sum(ops.cast(prompts >= 0, "int32"), axis=1))
    banned = (model.padding_id, model.start_id)
    options = {**options, "max_new_tokens": limits}
    choices = options.pop("first_choices", None)
    return Request(prompts, options, model.end_ids, banned, beams, steps, choices)


def _lengths(model: GeneratingModel, ids: Tensor) -> Tensor:
    return ops.sum(ops.cast(ops.not_equal(ids, model.padding_id), "int32"), axis=1)


def padded_in_front(ids: Tensor) -> Tensor:
    """With NO_TOKEN in front, every row's next token falls in the same column."""
    ids = gather_by_row(ids, ops.top_k(ops.cast(ids < 0, "int32"), ops.shape(ids)[1])[1])
    ids = drop(ids, ops.any(ids >= 0, axis=0), axis=1)
    return ops.pad(ids, [(0, 0), (2, 0)], constant_values=NO_TOKEN)  # always a column to cache
