"""A search's step for a model whose `call` is a user's own, and so cannot be taken apart."""

from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend.loops import drop, gather_by_row, has_fixed_shapes
from keras_transformer_blocks.backend.tensors import Tensor, smaller
from keras_transformer_blocks.decoding.request import Request
from keras_transformer_blocks.decoding.state import Step
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import backbone_of


def through_call(model: BaseModel, inputs: Any, request: Request) -> tuple[Step, Any]:
    """A step that calls the model on all tokens so far, and its first state."""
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
        if len(getattr(logits, "shape", ())) != 3:
            raise ValueError(
                f"`generate()` searches through the `call` of {type(model).__name__}, which must "
                "return logits `(batch, length, vocabulary)`."
            )
        return gather_by_row(logits, column[:, None])[:, 0], (inputs, tokens, column + 1)

    return step, (keras.tree.map_structure(ops.convert_to_tensor, inputs), tokens, lengths - 1)
