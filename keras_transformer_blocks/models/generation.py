"""`generate()`: a search over a model's backbone and head."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_transformer_blocks.backend import compiling
from keras_transformer_blocks.backend.tensors import Tensor, is_traced
from keras_transformer_blocks.decoding.beam import Finished, beam_search
from keras_transformer_blocks.decoding.options import takes_search_options
from keras_transformer_blocks.decoding.request import Request, checked_options, option_tensors
from keras_transformer_blocks.decoding.results import no_results, results
from keras_transformer_blocks.decoding.searching import beams_of, check_special_ids, most_steps
from keras_transformer_blocks.layers.cache import Cache
from keras_transformer_blocks.layers.dot_product import is_short, lengths_up_to
from keras_transformer_blocks.models.base import BaseModel
from keras_transformer_blocks.models.composed import (
    backbone_of,
    head_of,
    is_being_called,
    overrides,
)
from keras_transformer_blocks.models.inference import compiled_for
from keras_transformer_blocks.models.uncached import through_call

# That JAX compiles a search for. It doubles from there, so new limits seldom do.
_FEWEST_STEPS = 64
_SHORT = 1000  # tokens. Inputs up to this length get a smaller graph, which is traced sooner.
_UNLIMITED = 2**30


@compiling.without_autograph
@takes_search_options
def generate(self: BaseModel, ids: Any, **options: Any) -> dict[str, Tensor]:
    """Write a target for each source, or continue each prompt, with a key-value cache.

    It runs on every backend, and inside a `tf.function`. `max_new_tokens`, and the arguments from
    `temperature` on, take one value or one for each row. A subclass with a `call` of its own is
    searched through that, without a cache.

    Args:
        ids: `(batch, length)` with padding, or lists of different lengths.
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
    return generate_after(self, ids, (), options)


def generate_after(
    self: BaseModel, ids: Any, written: Any, options: Mapping[str, Any]
) -> dict[str, Tensor]:
    """`generate()`, for outputs that follow the padded ids `written`. `()` is for none."""
    given, backbone = checked_options("`generate()`", options), backbone_of(self)
    written = keras.tree.map_structure(ops.convert_to_tensor, written)

    def run() -> Finished:
        source = backbone.read(ids)
        first = keras.tree.flatten(source)[0]
        tensors, beams = option_tensors(given, ops.shape(first)[0]), beams_of(given)
        check_special_ids(self.output_vocabulary_size, first_id=given.get("first_id"))
        if first.shape[0] == 0:
            return no_results(beams)
        steps = most_steps(given, backbone.default_limits(first.shape[1] or 0))
        if overrides(self, "call") and not is_being_called(self):
            request = _request(self, source, written, tensors, beams, steps)
            if own := through_call(self, ids if isinstance(source, dict) else source, request):
                return beam_search(*own, _forgetting(request, written))
        sizes = {"beams": beams, "steps": max(2 ** (steps - 1).bit_length(), _FEWEST_STEPS)}
        short = is_short(first.shape[1], _SHORT) and not is_traced(first)
        search = _cached_search_of_short if short else _cached_search
        with compiling.without_collecting():
            return compiled_for(self, search)((source, written, tensors), sizes)

    return compiling.for_inference(
        lambda: results(run(), given.get("n_best"), self.end_id, self.padding_id)
    )


def output_config(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in ("tie_embeddings", "start_id", "end_id")}


def _cached_search_of_short(model: BaseModel, *arguments: Any) -> Finished:
    with compiling.sharing_code(), lengths_up_to(_SHORT + 3):  # a prompt gains three columns
        return _cached_search(model, *arguments)


def _cached_search(model: BaseModel, tensors: Any, sizes: Mapping[str, Any]) -> Finished:
    (source, written, options), backbone = tensors, backbone_of(model)
    request = _request(model, source, written, options, sizes["beams"], sizes["steps"])
    cache = backbone.new_cache(source, request.prompts, request.most_steps)
    # The request's limits bound it, and a search makes the room that they need.
    unlimited = ops.zeros_like(cache.past.length) + _UNLIMITED
    cache = cache._replace(past=cache.past._replace(max_length=unlimited))
    logits_of = head_of(model).projector(model.compute_dtype)

    def step(ids: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        # Indexing drops the embedding's mask, which would hide a start id that is the padding id.
        y, cache = backbone.tokens.stack.step(backbone.tokens.embedding(ids)[:, None], cache)
        return logits_of(y[:, 0]), cache

    return beam_search(step, cache, _forgetting(request, written))


def _forgetting(request: Request, written: Any) -> Request:
    """An output may repeat the sentences before it, whatever the rules against repetition."""
    if isinstance(written, tuple):
        return request
    return request._replace(prompts=request.prompts[:, -1:])


def _request(
    model: BaseModel, source: Any, written: Any, options: Any, beams: Any, steps: Any
) -> Request:
    backbone, asked = backbone_of(model), options["max_new_tokens"]
    prompts = (
        backbone.prompts(source) if isinstance(written, tuple) else backbone.prompts_with(written)
    )
    limits = ops.where(asked > 0, asked, backbone.default_limits(backbone.source_lengths(source)))
    if (table := backbone.tokens.position_limit) is not None:  # the last token needs no position
        limits = ops.minimum(limits, table + 1 - ops.sum(ops.cast(prompts >= 0, "int32"), axis=1))
    banned = (model.padding_id, model.start_id)
    return Request(
        prompts, {**options, "max_new_tokens": limits}, model.end_id, banned, beams, steps
    )
