"""Backbones: from a model's inputs to a vector for each token.

The layers are the model's own attributes, since `.keras` files store weights under those names. A
backbone, like a head, only says how they work together.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_transformer_blocks.backend import storage
from keras_transformer_blocks.backend.loops import drop, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor, padded
from keras_transformer_blocks.decoding.options import DEFAULT_NEW_TOKENS
from keras_transformer_blocks.decoding.request import NO_TOKEN
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.base import carried_mask
from keras_transformer_blocks.layers.cache import Cache
from keras_transformer_blocks.layers.masks import count_positions
from keras_transformer_blocks.layers.stacks import Encoder
from keras_transformer_blocks.models.inputs import (
    Side,
    inputs_and_target,
    single_side,
    source_and_target,
)
from keras_transformer_blocks.models.token_stack import TokenStack

_WITH_SCORES: dict[str, Any] = {"return_attention_scores": True, "training": False}
IdInput = tuple[str, Tensor, int]  # its name, its ids and the size of their vocabulary


class Hidden(NamedTuple):
    """What a backbone hands to a head."""

    states: Tensor  # (batch, length, hidden_dim)
    real: Tensor  # (batch, length)
    is_packed: bool = False


@dataclasses.dataclass(frozen=True)
class Backbone:
    """One stack over one input of ids: an encoder-only model, and what all backbones share."""

    tokens: TokenStack  # whose outputs the head reads
    suits_xla = True

    @property
    def stacks(self) -> list[Any]:
        return [self.tokens.stack]

    def side(self, inputs: Any) -> Side:
        """The input of `tokens`."""
        return single_side(inputs, has_types=self.tokens.types is not None)

    def __call__(self, inputs: Any, training: bool | None) -> Hidden:
        side = self.side(inputs)
        states = self._run(inputs, side, training=training)
        return Hidden(states, self.tokens.is_real(side), side.segment_ids is not None)

    def _run(self, inputs: Any, side: Side, **arguments: Any) -> Tensor:
        return self.tokens(side, **arguments)

    def attention_scores(self, inputs: Any) -> dict[str, Sequence[Tensor]]:
        kind = "encoder" if isinstance(self.tokens.stack, Encoder) else "masked"
        return {kind: self._run(inputs, self.side(inputs), **_WITH_SCORES)[1]}

    def id_inputs(self, inputs: Any) -> list[IdInput]:
        side, types = self.side(inputs), self.tokens.types
        found = [("ids", side.ids, self.tokens.embedding.vocabulary_size)]
        if types is not None and side.token_types is not None:
            found.append(("token_types", side.token_types, types.vocabulary_size))
        return found

    def padded(self, inputs: Any) -> Any:
        """Without ragged ids."""
        return padded(inputs, self.tokens.padding_id)

    def input_specs(self) -> Any:
        return _id_spec("ids")


@dataclasses.dataclass(frozen=True)
class WritingBackbone(Backbone):
    """One whose `tokens` are a decoder that `generate()` drives.

    A search's `source` is what `read` makes of the argument of `generate()`.
    """

    start_id: int

    def read(self, inputs: Any) -> Any:
        raise NotImplementedError

    def source_lengths(self, source: Any) -> Tensor:
        raise NotImplementedError

    def default_limits(self, lengths: Any) -> Any:
        """From each row's own length, so that no row's result depends on its batch."""
        return 0 * lengths + DEFAULT_NEW_TOKENS

    def prompts(self, source: Any) -> Tensor:
        """The tokens that the decoder reads first, padded on the left with NO_TOKEN."""
        return ops.full((ops.shape(self.source_lengths(source))[0], 1), self.start_id, "int32")

    def prompts_with(self, written: Tensor) -> Tensor:
        """The start token and then `written`, for outputs that go on after those ids."""
        start = ops.full((ops.shape(written)[0], 1), self.start_id, "int32")
        written = ops.where(ops.equal(written, self.tokens.padding_id), NO_TOKEN, written)
        return _padded_in_front(ops.concatenate([start, written], axis=1))

    def new_cache(self, source: Any, prompts: Tensor, steps: Any) -> Cache:
        """After all but the last token of the prompts, for so many steps more."""
        raise NotImplementedError

    def _cache_after(self, prompts: Tensor, steps: Any, **context: Tensor) -> Cache:
        decoder, earlier = self.tokens.stack, prompts[:, :-1]
        if prompts.shape[1] == 1:
            return decoder.new_cache(ops.shape(prompts)[0], storage.reserve(1, steps), **context)
        (batch, width), real = ops.shape(earlier), earlier >= 0
        cache = decoder.new_cache(batch, storage.reserve(width, steps), **context)
        x = self.tokens.embedding(ops.where(real, earlier, self.tokens.padding_id))
        return decoder.step(x, cache, padding_mask=real, positions=count_positions(real))[1]

    def call_inputs(self, inputs: Any, ids: Tensor) -> Any:
        """The model's inputs, for the tokens so far."""
        return inputs, ids


class DecoderOnly(WritingBackbone):
    def read(self, inputs: Any) -> Tensor:
        return self.tokens.checked(inputs)

    def source_lengths(self, source: Tensor) -> Tensor:
        return self.tokens.lengths(source)

    @property
    def slides(self) -> bool:
        """Whether it works the same at any place in a text, however long."""
        decoder = self.tokens.stack
        is_local = decoder.options.sliding_window is not None and not decoder.options.global_every
        return is_local and decoder.added_positions is None

    def prompts(self, source: Tensor) -> Tensor:
        ids = ops.where(self.tokens.is_real(Side(source)), source, NO_TOKEN)
        start = ops.where(self.source_lengths(source) > 0, NO_TOKEN, self.start_id)
        return _padded_in_front(ops.concatenate([start[:, None], ids], axis=1))

    def new_cache(self, source: Tensor, prompts: Tensor, steps: Any) -> Cache:
        return self._cache_after(prompts, steps)

    def call_inputs(self, inputs: Any, ids: Tensor) -> Tensor:
        return ids


@dataclasses.dataclass(frozen=True)
class TokensToTokens(WritingBackbone):
    """The paper's: an encoder over source ids, which the decoder attends to."""

    source: TokenStack

    @property
    def stacks(self) -> list[Any]:
        return [self.source.stack, self.tokens.stack]

    def side(self, inputs: Any) -> Side:
        return source_and_target(inputs)[1]

    def _run(self, inputs: Any, side: Side, **arguments: Any) -> Tensor:
        source = source_and_target(inputs)[0]
        return self.tokens(
            side,
            **self._context(source, arguments["training"]),
            context_segment_ids=source.segment_ids,
            **arguments,
        )

    def _context(self, source: Side, training: bool | None) -> dict[str, Tensor]:
        context = self.source(source, training=training)
        return {"context": context, "context_padding_mask": self.source.is_real(source)}

    def attention_scores(self, inputs: Any) -> dict[str, Sequence[Tensor]]:
        _, scores = self.source(source_and_target(inputs)[0], **_WITH_SCORES)
        return {"encoder": scores, **_of_both_kinds(super().attention_scores(inputs))}

    def id_inputs(self, inputs: Any) -> list[IdInput]:
        source, target = source_and_target(inputs)
        return [
            ("source_ids", source.ids, self.source.embedding.vocabulary_size),
            ("target_ids", target.ids, self.tokens.embedding.vocabulary_size),
        ]

    def input_specs(self) -> Any:
        return _id_spec("source_ids"), _id_spec("target_ids")

    def read(self, inputs: Any) -> Tensor:
        return self.source.checked(inputs)

    def source_lengths(self, source: Tensor) -> Tensor:
        return self.source.lengths(source)

    def default_limits(self, lengths: Any) -> Any:
        return 2 * lengths + 10

    def new_cache(self, source: Tensor, prompts: Tensor, steps: Any) -> Cache:
        return self._cache_after(prompts, steps, **self._context(Side(source), training=False))


@dataclasses.dataclass(frozen=True)
class AnythingToTokens(WritingBackbone):
    """A user's encoder, of which only the output is known."""

    encoder: keras.Layer
    suits_xla = False  # it may hold any op

    def side(self, inputs: Any) -> Side:
        return inputs_and_target(inputs)[1]

    def _run(self, inputs: Any, side: Side, **arguments: Any) -> Tensor:
        return self.tokens(
            side, **self._context(inputs_and_target(inputs)[0], arguments["training"]), **arguments
        )

    def _context(self, inputs: Any, training: bool | None) -> dict[str, Tensor]:
        context = self.encoder(inputs, training=training)
        if len(getattr(context, "shape", ())) != 3:
            found = keras.tree.map_structure(lambda t: tuple(getattr(t, "shape", ())), context)
            raise UsageError(
                f"The encoder must give one tensor, (batch, length, features); got {found}. "
                "`keras.layers.Reshape((-1, features))` makes that of a vector or a feature map."
            )
        mask = carried_mask(context)
        mask = ops.ones(ops.shape(context)[:2], "bool") if mask is None else mask
        return {"context": context, "context_padding_mask": mask}

    def attention_scores(self, inputs: Any) -> dict[str, Sequence[Tensor]]:
        return _of_both_kinds(super().attention_scores(inputs))

    def id_inputs(self, inputs: Any) -> list[IdInput]:
        return [("target_ids", self.side(inputs).ids, self.tokens.embedding.vocabulary_size)]

    def padded(self, inputs: Any) -> Any:
        """The encoder knows best how to pad its own inputs."""
        if isinstance(inputs, tuple | list) and len(inputs) == 2:
            return inputs[0], super().padded(inputs[1])
        return inputs

    def input_specs(self) -> Any:
        tensors = getattr(self.encoder, "inputs", None) or []
        if len(tensors) != 1:
            raise UsageError(
                "The encoder does not say what its input is. Give `input_signature=[(inputs, "
                "target_ids)]`, each a `keras.InputSpec` with a shape and a dtype."
            )
        spec = keras.InputSpec(shape=tensors[0].shape, dtype=tensors[0].dtype, name="inputs")
        return spec, _id_spec("target_ids")

    def read(self, inputs: Any) -> dict[str, Tensor]:
        # Outside the compiled search, which is traced for any length. An encoder may need one.
        return self._context(inputs, training=False)

    def source_lengths(self, source: dict[str, Tensor]) -> Tensor:
        return ops.sum(ops.cast(source["context_padding_mask"], "int32"), axis=1)

    def new_cache(self, source: dict[str, Tensor], prompts: Tensor, steps: Any) -> Cache:
        return self._cache_after(prompts, steps, **source)


def _padded_in_front(ids: Tensor) -> Tensor:
    """With NO_TOKEN in front, every row's next token falls in the same column."""
    ids = gather_by_row(ids, ops.top_k(ops.cast(ids < 0, "int32"), ops.shape(ids)[1])[1])
    ids = drop(ids, ops.any(ids >= 0, axis=0), axis=1)
    return ops.pad(ids, [(0, 0), (2, 0)], constant_values=NO_TOKEN)  # always a column to cache


def _of_both_kinds(scores: dict[str, Sequence[Tensor]]) -> dict[str, Sequence[Tensor]]:
    masked, cross = zip(*scores["masked"], strict=True)
    return {"masked": masked, "cross": cross}


def _id_spec(name: str) -> keras.InputSpec:
    return keras.InputSpec(shape=(None, None), dtype="int32", name=name)
