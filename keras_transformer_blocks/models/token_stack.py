"""An embedding and the stack behind it, of which every backbone has one or two."""

import dataclasses
from typing import Any

from keras import ops

from keras_transformer_blocks.backend.tensors import Tensor, known_values
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.layers.embedding import TokenEmbedding, check_ids
from keras_transformer_blocks.layers.masks import count_positions
from keras_transformer_blocks.layers.position_values import with_index
from keras_transformer_blocks.layers.positions import LearnedPositionalEncoding, check_length
from keras_transformer_blocks.models.inputs import Side, id_matrix


@dataclasses.dataclass(frozen=True)
class TokenStack:
    """Padding may be anywhere in a row: it takes no position, and no place in a window."""

    embedding: TokenEmbedding
    stack: Any
    padding_id: int
    start_id: int | None = None  # of a target. T5's is the padding id.
    types: TokenEmbedding | None = dataclasses.field(default=None, kw_only=True)
    shift: Tensor = dataclasses.field(default=None, kw_only=True)  # of the vectors, by an adversary

    @property
    def position_limit(self) -> int | None:
        """The length of a learned position table."""
        table = self.stack.added_positions
        return table.max_length if isinstance(table, LearnedPositionalEncoding) else None

    def is_real(self, side: Side) -> Tensor:
        real = ops.not_equal(side.ids, self.padding_id)
        if self.start_id != self.padding_id:
            return real
        if side.segment_ids is not None:
            return ops.not_equal(side.segment_ids, 0)
        return ops.logical_or(real, ops.equal(ops.arange(ops.shape(real)[1], dtype="int32"), 0))

    def lengths(self, ids: Tensor) -> Tensor:
        return ops.sum(ops.cast(self.is_real(Side(ids)), "int32"), axis=1)

    def __call__(self, side: Side, **arguments: Any) -> Tensor:
        real, positions = self.is_real(side), side.positions
        if positions is None:
            # With known ids, the table checks the positions themselves.
            if self.position_limit is not None and known_values(real) is None:
                check_length(side.ids.shape[1], self.position_limit)
            positions = count_positions(real)
        if self.stack.options.sliding_window is not None:
            positions = with_index(positions, ops.cumsum(ops.cast(real, "int32"), axis=1) - 1)
        vectors = self.embedding(side.ids)
        if self.types is not None:
            types = ops.zeros_like(side.ids) if side.token_types is None else side.token_types
            vectors = vectors + self.types(types)
        return self.stack(
            vectors if self.shift is None else vectors + self.shift,
            padding_mask=real,
            segment_ids=side.segment_ids,
            positions=positions,
            **arguments,
        )

    def checked(self, rows: Any) -> Tensor:
        """The ids that `generate()` was given, as an int32 matrix that this stack can read."""
        ids = id_matrix(rows, self.padding_id)
        check_ids(ids, self.embedding.vocabulary_size)
        limit = self.position_limit
        lengths = None if limit is None else known_values(self.lengths(ids))
        if lengths is not None and lengths.max(initial=0) > limit:
            raise UsageError(
                f"A row has {lengths.max()} tokens, but the learned position table has "
                f"`max_length={limit}`. Shorten it; a task's `predict` does so and says so."
            )
        return ids
