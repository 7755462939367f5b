"""A search's step for a model whose `call` is a user's own, and so cannot be taken apart."""

import warnings
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.loops import drop, gather_by_row, has_fixed_shapes
from keras_transformer_blocks.backend.tensors import Tensor, smaller
from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.state import Step
from keras_transformer_blocks.layers.checks import shapes_match
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import backbone_of


def through_call(model: BaseModel, inputs: Any, request: Request) -> tuple[Step, Any] | None:
    """A step that calls the model on all tokens so far, and its first state. None if none can."""
    backbone, prompts = backbone_of(model), request.prompts
    limits = request.options["max_new_tokens"]
    width = ops.shape(prompts)[1] + (
        request.most_steps if has_fixed_shapes() else ops.max(limits, initial=0)
    )
    width = smaller(width, backbone.tokens.position_limit or width)
    lengths = ops.sum(ops.cast(prompts >= 0, "int32"), axis=1)
    columns, last = ops.arange(width, dtype="int32"), ops.shape(prompts)[1] - 1
    moved = gather_by_row(prompts, ops.minimum(columns + last + 1 - lengths[:, None], last))
    tokens = ops.where(columns < lengths[:, None], moved, model.padding_id)

    def step(ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        inputs, tokens, column = state
        tokens = ops.where(ops.equal(columns, column[:, None]), ids[:, None], tokens)
        so_far = drop(tokens, columns <= ops.max(column), axis=1)
        logits = model(backbone.call_inputs(inputs, so_far), training=False)
        return gather_by_row(logits, column[:, None])[:, 0], (inputs, tokens, column + 1)

    inputs = keras.tree.map_structure(ops.convert_to_tensor, inputs)
    if not _gives_logits(model, backbone.call_inputs(inputs, tokens[:, :1])):
        return None
    return step, (inputs, tokens, lengths - 1)


def _gives_logits(model: BaseModel, inputs: Any) -> bool:
    """A subclass may also use `call` for something else, such as wrapping `generate()`."""
    try:
        shape = getattr(model(inputs, training=False), "shape", ())
        if shapes_match(tuple(shape), (None, 1, model.output_vocabulary_size)):
            return True
        cause = "it does not return logits `(batch, length, vocabulary)`"
    except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
        cause = f"it does not take the usual inputs ({' '.join(str(error).split())[:200]})"
    warnings.warn(
        f"`generate()` leaves out the `call` of {type(model).__name__}, because {cause}.",
        stacklevel=2,
    )
    return False
