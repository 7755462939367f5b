"""The step function of a model's search, with its first state: with a cache, or without one."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.loops import drop, gather_by_row, has_fixed_shapes
from keras_transformer_blocks.backend.tensors import Tensor, smaller
from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.state import Step
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.cache import Cache
from keras_transformer_blocks.layers.checks import shapes_match
from keras_transformer_blocks.layers.masks import count_real
from keras_transformer_blocks.layers.sequence_layer import Checked
from keras_transformer_blocks.layers.stepping import NewCache, own_cache, own_step
from keras_transformer_blocks.models.fitting import USUAL
from keras_transformer_blocks.models.heads import projector_of
from keras_transformer_blocks.models.inputs import side_of


def with_cache(
    model: Any, context: dict[str, Tensor], request: Request, longest: int | None
) -> tuple[Step, Any]:
    """The cache holds all but the last token of the prompts."""
    decoder, embedding, earlier = model.decoder, model._target_embedding, request.prompts[:, :-1]
    (rows, width), real = ops.shape(earlier), earlier >= 0
    has_prompts, steps = request.prompts.shape[1] != 1, _most_steps(request)
    width = width if has_prompts else 1
    cache = own_cache(
        decoder, NewCache(rows, width + steps, storage.reserve(width, steps), **context)
    )
    if has_prompts:
        x = embedding(ops.where(real, earlier, model.padding_id))
        own = {"padding_mask": real, "positions": count_real(real), "checked_": Checked(longest)}
        _, cache = own_step(decoder, x, cache, **own)
    logits_of = projector_of(model)

    def step(ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        cache, positions = state
        # Indexing drops the embedding's mask, which would hide a start id that is the padding id.
        x = embedding(ids, checked_=True)[:, None]
        y, cache = own_step(decoder, x, cache, positions=positions, checked_=Checked())
        return logits_of(y[:, 0]), (cache, None if positions is None else positions + 1)

    counts = ops.sum(ops.cast(real, "int32"), axis=1, keepdims=True)
    return step, (cache, None if isinstance(cache, Cache) else counts)  # which counts by itself


def through_decoder(model: Any, context: dict[str, Tensor], request: Request) -> tuple[Step, Any]:
    """For a decoder with a part that cannot step."""

    def features(context: dict[str, Tensor], ids: Tensor) -> Tensor:
        side = side_of("ids", ids, model.padding_id, model.start_id)
        return model._read(
            model.decoder, model._target_embedding(ids), side, False, USUAL, **context
        )

    return _without_cache(model, features, projector_of(model), context, request)


def through_call(model: Any, inputs: Any, request: Request) -> tuple[Step, Any]:
    """For a model whose `call` is a user's own, and so cannot be taken apart."""

    def logits(inputs: Any, ids: Tensor) -> Tensor:
        return model(model._call_inputs(inputs, ids), training=False)

    inputs, cause = keras.tree.map_structure(ops.convert_to_tensor, inputs), None
    try:
        shape = getattr(logits(inputs, request.prompts[:, -1:]), "shape", ())
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        shape, cause = (), error
    if not shapes_match(tuple(shape), (None, 1, model.output_vocabulary_size)):
        raise UsageError(
            f"`generate()` runs the `call` of {type(model).__name__}, which must take the usual "
            "inputs and return logits `(batch, length, vocabulary)`. Give any other use of the "
            "model a method of its own."
        ) from cause
    return _without_cache(model, logits, lambda found: found, inputs, request)


def _without_cache(
    model: Any,
    read: Callable[..., Tensor],
    head: Callable[..., Tensor],
    inputs: Any,
    request: Request,
) -> tuple[Step, Any]:
    """A step that gives `read` the `inputs` and all tokens so far, padded on the right."""
    prompts = request.prompts
    width = ops.shape(prompts)[1] + _most_steps(request)
    width = smaller(width, model.position_limit or width)
    lengths = ops.sum(ops.cast(prompts >= 0, "int32"), axis=1)
    columns, last = ops.arange(width, dtype="int32"), ops.shape(prompts)[1] - 1
    moved = gather_by_row(prompts, ops.minimum(columns + last + 1 - lengths[:, None], last))
    tokens = ops.where(columns < lengths[:, None], moved, model.padding_id)

    def step(ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        inputs, tokens, column = state
        tokens = ops.where(ops.equal(columns, column[:, None]), ids[:, None], tokens)
        outputs = read(inputs, drop(tokens, columns <= ops.max(column), axis=1))
        return head(gather_by_row(outputs, column[:, None])[:, 0]), (inputs, tokens, column + 1)

    return step, (inputs, tokens, lengths - 1)


def _most_steps(request: Request) -> Tensor | int:
    limits = request.options["max_new_tokens"]
    return request.most_steps if has_fixed_shapes() else ops.max(limits, initial=0)
