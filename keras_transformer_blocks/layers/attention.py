"""Multi-head attention: one implementation, and three thin classes over it."""

from typing import Any

import keras

from keras_transformer_blocks.errors import UsageError, mistake, spelled
from keras_transformer_blocks.layers import checks, position_option, position_values
from keras_transformer_blocks.layers.base import (
    SequenceLayer,
    Shape,
    Tensor,
    serializable,
    takes_keras_masks,
)
from keras_transformer_blocks.layers.cached_step import CachedStep
from keras_transformer_blocks.layers.dense import Projection, scaled_dense
from keras_transformer_blocks.layers.dot_product import DotProduct, KeysValues
from keras_transformer_blocks.layers.dropout import new_seed
from keras_transformer_blocks.layers.head_layout import HeadLayout
from keras_transformer_blocks.layers.lookup import Lookup
from keras_transformer_blocks.layers.masks import Places
from keras_transformer_blocks.layers.padding import (
    clean_hidden_keys,
    clean_padding,
    clean_positions,
)
from keras_transformer_blocks.layers.position_biases import PositionBias
from keras_transformer_blocks.layers.positions import AddedPositions, RotaryPositionalEncoding
from keras_transformer_blocks.layers.stepping import Stepping
from keras_transformer_blocks.layers.subclasses import is_ours


class Attention(SequenceLayer):
    """The projections around the dot product, which every kind of attention shares."""

    def __init__(
        self,
        num_heads: int,
        *,
        head_dim: int | None = None,
        num_key_value_heads: int | None = None,
        attention_scale: float | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        initializer_gain: float = 1.0,
        blockwise_threshold: int | None = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = checks.check_count("num_heads", num_heads)
        self.head_dim = checks.check_optional_count("head_dim", head_dim)
        self.num_key_value_heads = checks.check_optional_count(
            "num_key_value_heads", num_key_value_heads
        )
        self._key_heads = self.num_key_value_heads or self.num_heads
        if self.num_heads % self._key_heads:
            raise mistake(
                "num_key_value_heads",
                f"`num_key_value_heads={num_key_value_heads}` must divide `num_heads={num_heads}`.",
            )
        self.attention_scale = checks.check_optional_positive("attention_scale", attention_scale)
        self.dropout = checks.check_rate("dropout", dropout)
        self.use_bias = use_bias
        self.initializer_gain = checks.check_positive("initializer_gain", initializer_gain)
        self.blockwise_threshold = checks.check_optional_count(
            "blockwise_threshold", blockwise_threshold
        )
        self.seed_generator = keras.random.SeedGenerator() if self.dropout else None

    def _build_projections(self, width: int, context_width: int) -> None:
        if self.head_dim is None and width % self.num_heads:
            raise mistake(
                "num_heads",
                f"{width} features ({spelled('hidden_dim')}) cannot be divided among "
                f"{spelled('num_heads', self.num_heads)}. Choose a number of heads that divides "
                f"{width}, or in Python set `head_dim`.",
            )
        self._width, self._context_width = width, context_width
        self._head_dim = self.head_dim or width // self.num_heads
        queries, keys = self.num_heads * self._head_dim, self._key_heads * self._head_dim
        self.query_dense = scaled_dense(self, "query", width, queries)
        self.key_dense = scaled_dense(self, "key", context_width, keys)
        self.value_dense = scaled_dense(self, "value", context_width, keys, self.initializer_gain)
        self.output_dense = scaled_dense(self, "output", queries, width, self.initializer_gain)

    def _projections(self) -> list[Projection]:
        return [self.query_dense, self.key_dense, self.value_dense, self.output_dense]

    def _attend(
        self,
        inputs: Tensor,
        source: Tensor,
        lookup: Lookup,
        training: bool | None,
        return_attention_scores: bool,
    ) -> Tensor:
        """`Concat(head_1, ..., head_h) Wᴼ`, with queries from `inputs`, the rest from `source`."""
        heads = lookup.heads
        queries = self._split(self.query_dense(inputs), heads, lookup)
        memory = lookup.keys_and_values(lambda: self._keys_and_values(source, heads, lookup))
        dot_product = self._dot_product(lookup, training)
        if return_attention_scores:
            attended, scores = dot_product.with_scores(queries, memory)
        else:
            attended = lookup.attend(dot_product, queries, memory)
        outputs = self.output_dense(heads.concatenate(attended, self.num_heads, self._head_dim))
        return (outputs, scores) if return_attention_scores else outputs

    def _keys_and_values(
        self, source: Tensor, heads: HeadLayout, lookup: Lookup | None
    ) -> KeysValues:
        keys = self._split(self.key_dense(source), heads, lookup)
        return KeysValues(keys, self._split(self.value_dense(source), heads))

    def _split(self, x: Tensor, heads: HeadLayout, lookup: Lookup | None = None) -> Tensor:
        """To (batch, heads, length, head_dim), with the positions of a `lookup`."""
        x = heads.unflatten(x, self._head_dim)
        return heads.to_front(x if lookup is None else self._with_positions(x, lookup))

    def _with_positions(self, heads: Tensor, lookup: Lookup) -> Tensor:
        return heads

    def _dot_product(self, lookup: Lookup, training: bool | None, **rules: Any) -> DotProduct:
        if training and self.dropout:
            rules.update(dropout=self.dropout, seed=new_seed(self.seed_generator))
        return DotProduct(
            lookup.queries,
            lookup.keys,
            scale=self.attention_scale or self._head_dim**-0.5,
            group_size=self.num_heads // self._key_heads,
            attention_mask=lookup.attention_mask,
            blockwise_threshold=self.blockwise_threshold,
            inference=training is False,
            **rules,
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_heads": self.num_heads,
            "head_dim": self.head_dim,
            "num_key_value_heads": self.num_key_value_heads,
            "attention_scale": self.attention_scale,
            "dropout": self.dropout,
            "use_bias": self.use_bias,
            "initializer_gain": self.initializer_gain,
            "blockwise_threshold": self.blockwise_threshold,
        }


class SelfAttention(Attention):
    """Attention whose queries, keys and values all come from one sequence."""

    _causal: bool

    def __init__(
        self,
        num_heads: int,
        *,
        position: Any = None,
        max_wavelength: float = 10000.0,
        sliding_window: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, **kwargs)
        self._position_name = position if isinstance(position, str) else None
        self.max_wavelength = checks.check_positive("max_wavelength", max_wavelength)
        self.position = position_option.get(position, self.dtype_policy, max_wavelength)
        if isinstance(self.position, AddedPositions):
            raise mistake(
                "position",
                "Sinusoidal and learned positions are added to the embeddings once, not inside "
                "attention. Give that `position` to a stack or a model, or put its layer in front.",
            )
        self.sliding_window = checks.check_optional_count("sliding_window", sliding_window)

    def build(self, input_shape: Shape) -> None:
        width = checks.check_sequence(self, input_shape)
        self._build_projections(width, width)
        if self.position is not None and not self.position.built:
            is_bias = isinstance(self.position, PositionBias)
            heads, head_dim = self.num_heads, self._head_dim
            self.position.build((None, heads, None, None) if is_bias else (None, None, head_dim))

    def _with_positions(self, heads: Tensor, lookup: Lookup) -> Tensor:
        position, positions = self.position, lookup.queries.positions
        if not isinstance(position, RotaryPositionalEncoding):
            return heads
        if not is_ours(type(position).call):
            return position(heads, positions=positions)
        if id(position) not in lookup.rotations:
            lookup.rotations[id(position)] = position._rotation(heads, positions)
        return lookup.rotations[id(position)](heads)

    def _dot_product(self, lookup: Lookup, training: bool | None, **rules: Any) -> DotProduct:
        bias = self.position if isinstance(self.position, PositionBias) else None
        own = {"causal": self._causal, "window": self.sliding_window, "bias": bias}
        return super()._dot_product(lookup, training, **own, **rules)

    def _check_inputs(self, inputs: Tensor, **per_token: Tensor) -> None:
        checks.check_sequence(self, inputs.shape, self._width)
        for name, values in per_token.items():
            checks.check_per_token(name, values, inputs)

    @takes_keras_masks
    def call(
        self,
        inputs: Tensor,
        *,
        padding_mask: Tensor = None,
        attention_mask: Tensor = None,
        segment_ids: Tensor = None,
        positions: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        _lookup: Lookup | None = None,
    ) -> Tensor:
        if _lookup is None:
            values = position_values.values_of(positions)
            self._check_inputs(
                inputs, padding_mask=padding_mask, segment_ids=segment_ids, positions=values
            )
            inputs = clean_hidden_keys(clean_padding(inputs, padding_mask), attention_mask)
            positions = clean_positions(positions, padding_mask)
            places = Places.of(inputs, positions, segment_ids, padding_mask)
            _lookup = Lookup(HeadLayout.of(inputs), places, places, attention_mask)
        return self._attend(inputs, inputs, _lookup, training, return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "position": self._position_name or position_option.serialize(self.position),
            "max_wavelength": self.max_wavelength,
            "sliding_window": self.sliding_window,
        }


@serializable
class MultiHeadSelfAttention(SelfAttention):
    """Each position attends to every real position of its sequence.

    Per head, `softmax(Q Kᵀ / sqrt(head_dim) + mask) V`.

    Args:
        num_heads: Number of heads.
        head_dim: Width of one head. By default `features / num_heads`.
        num_key_value_heads: Fewer heads for keys and values, each shared by a group of
            neighbouring query heads. By default `num_heads`.
        attention_scale: In place of `1 / sqrt(head_dim)`.
        position: "rotary", "alibi", "relative", or such a layer. By default none.
        max_wavelength: Of `position="rotary"`.
        sliding_window: A query sees only keys that are fewer than this many places away.
        dropout: Rate of dropout on the attention scores.
        use_bias: Whether the four projections have biases.
        initializer_gain: Scales the first value and output weights. Deep stacks set it.
        blockwise_threshold: Longer inputs are worked through in blocks, so that memory grows
            linearly with their length. None turns that off.

    Call:
        inputs: `(batch, length, features)`; the output has the same shape.
        padding_mask: `(batch, length)`, True at real positions. By default the mask that
            `inputs` carries.
        attention_mask: `(queries, keys)`, `(batch, queries, keys)` or `(batch, heads, queries,
            keys)`, True where a query may attend. It adds to the other restrictions.
        segment_ids: Integers `(batch, length)`. A position sees only those with its own id.
        positions: Integers `(batch, length)`, for `position`. By default 0, 1, 2, ...
        return_attention_scores: Return `(output, scores)`. The scores are `(batch, heads,
            queries, keys)`, before dropout.

    Example:
        >>> attention = ktb.layers.MultiHeadSelfAttention(4)
        >>> output, scores = attention(np.ones((2, 5, 16)), return_attention_scores=True)
        >>> output.shape, scores.shape
        (TensorShape([2, 5, 16]), TensorShape([2, 4, 5, 5]))
    """

    _causal = False


@serializable
class MaskedSelfAttention(SelfAttention, Stepping):
    """Self-attention in which no position sees a later one.

    It takes the arguments of `MultiHeadSelfAttention`, and maps `(batch, length, features)` to
    the same shape. `new_cache` and `step` do so a few positions at a time.

    Example:
        >>> attention = ktb.layers.MaskedSelfAttention(1)
        >>> _, scores = attention(np.ones((1, 2, 4)), return_attention_scores=True)
        >>> scores[0, 0].numpy()
        array([[1. , 0. ],
               [0.5, 0.5]], dtype=float32)
    """

    _causal = True

    def _attentions(self) -> tuple[list[Any], list[Any]]:
        return [self], []

    def _slots_shape(self, rows: Any, slots: Any) -> Shape:
        return (rows, self._key_heads, slots, self._head_dim)

    def _step(self, x: Tensor, step: CachedStep) -> Tensor:
        return self._attend(step.tokens(x), step.tokens(x), step.own, False, False)


@serializable
class CrossAttention(Attention):
    """Queries come from `inputs` (the decoder); keys and values from `context` (the encoder).

    It is constructed like `MultiHeadSelfAttention`, without `position` and `sliding_window`.

    Call:
        inputs: `(batch, length, features)`; the output has its shape and its mask.
        context: `(batch, context_length, context_features)`.
        padding_mask: `(batch, length)`. It is only passed on to the output.
        context_padding_mask: `(batch, context_length)`, True at real positions. By default the
            mask that `context` carries.
        segment_ids, context_segment_ids: For packed rows; give both or neither. A position
            sees only the context with its own id.
        attention_mask, return_attention_scores: As in `MultiHeadSelfAttention`.

    Example:
        >>> ktb.layers.CrossAttention(4)(np.ones((2, 4, 16)), np.ones((2, 7, 32))).shape
        TensorShape([2, 4, 16])
    """

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        width = checks.check_sequence(self, inputs_shape)
        if context_shape is None:
            raise mistake(
                "context", "CrossAttention needs a context: call it as `layer(inputs, context)`."
            )
        self._build_projections(width, checks.check_sequence(self, context_shape, None, "context"))

    @takes_keras_masks
    def call(
        self,
        inputs: Tensor,
        context: Tensor = None,
        *,
        padding_mask: Tensor = None,
        context_padding_mask: Tensor = None,
        attention_mask: Tensor = None,
        segment_ids: Tensor = None,
        context_segment_ids: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        _lookup: Lookup | None = None,
    ) -> Tensor:
        if _lookup is None:
            self._check_call(inputs, context, segment_ids, context_segment_ids)
            self._check_context(context, context_padding_mask=context_padding_mask)
            inputs = clean_padding(inputs, padding_mask)
            context = clean_hidden_keys(
                clean_padding(context, context_padding_mask), attention_mask
            )
            queries = Places.of(inputs, segment_ids=segment_ids)
            keys = Places.of(context, None, context_segment_ids, context_padding_mask)
            _lookup = Lookup(HeadLayout.of(inputs), queries, keys, attention_mask)
        return self._attend(inputs, context, _lookup, training, return_attention_scores)

    def _keys_and_values(self, source: Tensor, *_: Any) -> KeysValues:
        return super()._keys_and_values(source, HeadLayout.of(source), None)

    def _check_context(self, context: Tensor, **per_token: Tensor) -> None:
        checks.check_sequence(self, context.shape, self._context_width, "context")
        for name, values in per_token.items():
            checks.check_per_token(name, values, context)

    def _check_call(
        self, inputs: Tensor, context: Tensor, segment_ids: Tensor, context_segment_ids: Tensor
    ) -> None:
        if context is None:
            raise mistake(
                "context", "CrossAttention needs a context: call it as `layer(inputs, context)`."
            )
        checks.check_sequence(self, inputs.shape, self._width)
        checks.check_per_token("segment_ids", segment_ids, inputs)
        self._check_context(context, context_segment_ids=context_segment_ids)
        if (segment_ids is None) != (context_segment_ids is None):
            raise UsageError("Give both `segment_ids` and `context_segment_ids`, or neither.")
        if not checks.shapes_match(inputs.shape[:1], context.shape[:1]):
            raise mistake(
                "context",
                "`inputs` and `context` must have the same batch size; "
                f"got {inputs.shape[0]} and {context.shape[0]}.",
            )
