"""How attention gets its keys and values: the one thing in which a full pass and a step differ."""

import dataclasses
from collections.abc import Callable

from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.layers.dot_product import DotProduct, KeysValues
from keras_transformer_blocks.layers.head_layout import HeadLayout
from keras_transformer_blocks.layers.masks import Places


@dataclasses.dataclass
class Lookup:
    """In a full pass, the keys and values are just those that the layer projects."""

    heads: HeadLayout
    queries: Places
    keys: Places
    attention_mask: Tensor = None

    def __post_init__(self) -> None:
        # By rotary layer. Queries and keys share one, and in a step so do all blocks.
        self.rotations: dict[int, Callable[[Tensor], Tensor]] = {}

    def keys_and_values(self, project: Callable[[], KeysValues]) -> KeysValues:
        return project()

    def attend(self, dot_product: DotProduct, queries: Tensor, memory: KeysValues) -> Tensor:
        return dot_product(queries, memory)


@dataclasses.dataclass
class CachedLookup(Lookup):
    """In a step they come from a cache. One object serves all blocks of a stack, in their order."""

    blocks: list[KeysValues] = dataclasses.field(default_factory=list)
    # Puts new keys or values beside the old. A context's never change, so it has none.
    write: Callable[[Tensor, Tensor], Tensor] | None = None
    is_short: bool = False
    _next_block: int = 0
    _masks: dict = dataclasses.field(default_factory=dict)

    def start_with(self, blocks: list[KeysValues]) -> None:
        """In a graph of its own, where no tensor that was kept from another one can serve."""
        self.blocks, self._next_block, self._masks, self.rotations = blocks, 0, {}, {}
        self.heads = type(self.heads)(self.heads.batch, self.heads.length)

    def keys_and_values(self, project: Callable[[], KeysValues]) -> KeysValues:
        block, self._next_block = self._next_block, self._next_block + 1
        if self.write is not None:
            self.blocks[block] = KeysValues(*map(self.write, self.blocks[block], project()))
        return self.blocks[block]

    def attend(self, dot_product: DotProduct, queries: Tensor, memory: KeysValues) -> Tensor:
        if not (self.is_short or dot_product.is_whole_and_plain(queries, memory.keys)):
            return dot_product(queries, memory)
        return dot_product.with_kept_mask(self._masks, queries, memory)
