"""Multi-head attention: one implementation, and three thin classes over it."""

from typing import Any, TypeVar

import keras
from keras import ops

from keras_transformer_blocks.errors import invalid, mistake, spelled
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.cache import CacheStep, ContextKV, HeadLayout, KVBuffer
from keras_transformer_blocks.layers.composite import serialize_part, serialized
from keras_transformer_blocks.layers.dense import ProjectingLayer
from keras_transformer_blocks.layers.dot_product import Rules, attend
from keras_transformer_blocks.layers.dropout import new_seed
from keras_transformer_blocks.layers.from_keras import converted
from keras_transformer_blocks.layers.masks import Places, columns, count_from_first_real, count_real
from keras_transformer_blocks.layers.normalization import NORMALIZATIONS, new_norm
from keras_transformer_blocks.layers.parts import as_part, build_part, call_part
from keras_transformer_blocks.layers.position_biases import PositionBias
from keras_transformer_blocks.layers.positions import AddedPositions, RotaryPositionalEncoding
from keras_transformer_blocks.layers.sequence_layer import sequence_call
from keras_transformer_blocks.layers.stepping import NewCache, Stepping, check_position_wise

Kind = TypeVar("Kind", bound="Attention")
_NEEDS_CONTEXT = "CrossAttention needs a context: call it as `layer(inputs, context)`."


class Attention(ProjectingLayer):
    """The projections around the dot product, which every kind of attention shares."""

    _causal = False
    # A copy for an export has others of these two, which a server runs faster.
    _layout: type[HeadLayout] = HeadLayout
    _rules_class: type[Rules] = Rules
    position: Any
    sliding_window: int | None

    def __init__(
        self,
        num_heads: int,
        *,
        head_dim: int | None = None,
        num_key_value_heads: int | None = None,
        attention_scale: float | None = None,
        qk_norm: str | None = None,
        epsilon: float = 1e-5,
        logit_modifier: keras.Layer | None = None,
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
        if qk_norm is not None:
            checks.check_choice("qk_norm", qk_norm, NORMALIZATIONS)
        self.qk_norm, self.epsilon = qk_norm, checks.check_positive("epsilon", epsilon)
        self.logit_modifier = as_part("logit_modifier", logit_modifier, None)
        self.blockwise_threshold = checks.check_optional_count(
            "blockwise_threshold", blockwise_threshold
        )
        self.seed_generator = keras.random.SeedGenerator() if self.dropout else None

    @classmethod
    def from_keras(cls: type[Kind], layer: keras.Layer, **options: Any) -> Kind:
        """Copy the settings and weights of a built Keras attention layer into a new layer.

        Args:
            layer: A built `keras.layers.MultiHeadAttention` or `GroupQueryAttention`.
            **options: More of this class's own, such as `position`.

        Example:
            >>> x, theirs = np.ones((2, 5, 16)), keras.layers.MultiHeadAttention(4, key_dim=4)
            >>> expected = theirs(x, x)
            >>> np.allclose(ktb.layers.CrossAttention.from_keras(theirs)(x, x), expected, atol=1e-5)
            True
        """
        return converted(cls, layer, options, is_cross=issubclass(cls, CrossAttention))

    def _build_parts(self, width: int, key_width: int, value_width: int) -> None:
        if self.head_dim is None and width % self.num_heads:
            raise mistake(
                "num_heads",
                f"{width} features ({spelled('hidden_dim')}) cannot be divided among "
                f"{spelled('num_heads', self.num_heads)}. Choose a number of heads that divides "
                f"{width}, or in Python set `head_dim`.",
            )
        self._width, self._head_dim = width, self.head_dim or width // self.num_heads
        queries, keys = self.num_heads * self._head_dim, self._key_heads * self._head_dim
        self.query_dense = self._projection("query", width, queries)
        self.key_dense = self._projection("key", key_width, keys)
        self.value_dense = self._projection("value", value_width, keys, scaled=True)
        self.output_dense = self._projection("output", queries, width, scaled=True)
        self.query_norm, self.key_norm = map(self._head_norm, ("query_norm", "key_norm"))
        if isinstance(self.position, RotaryPositionalEncoding):
            heads = (None, None, self.num_heads, self._head_dim)
            build_part("position", self.position, self.compute_dtype, heads)
        for each in self._modifiers():
            build_part("logit_modifier", each, "float32", (None, self.num_heads, None, None))

    def _head_norm(self, name: str) -> keras.Layer | None:
        if self.qk_norm is None:
            return None
        norm = new_norm(self.qk_norm, self.epsilon, self.dtype_policy, name)
        norm.build((None, self._head_dim))
        return norm

    def _modifiers(self) -> list[keras.Layer]:
        bias = self.position if isinstance(self.position, PositionBias) else None
        return [each for each in (bias, self.logit_modifier) if each is not None]

    def _attend(
        self, inputs: Tensor, keys: Tensor, values: Tensor, layout: HeadLayout, rules: Rules
    ) -> tuple[Tensor, Tensor]:
        """`Concat(head_1, ..., head_h) Wᴼ` and the scores, for keys and values that are heads."""
        queries = self._heads(self.query_dense(inputs), self.query_norm, layout, rules.queries)
        heads, scores = attend(queries, keys, values, rules)
        return self.output_dense(layout.concatenate(heads, self.num_heads, self._head_dim)), scores

    def _keys_and_values(
        self, keys: Tensor, values: Tensor, layout: HeadLayout, places: Places | None = None
    ) -> tuple[Tensor, Tensor]:
        keys = self._heads(self.key_dense(keys), self.key_norm, layout, places)
        return keys, self._heads(self.value_dense(values), None, layout, None)

    def _heads(self, x: Tensor, norm: Any, layout: HeadLayout, places: Places | None) -> Tensor:
        """To (batch, heads, length, head_dim), normalized, and turned by rotary positions."""
        x = layout.split(x, self._head_dim)
        x = x if norm is None else norm(x)
        if places is not None and isinstance(self.position, RotaryPositionalEncoding):
            x = ops.cast(call_part(self.position, x, positions=places.positions), x.dtype)
        return layout.to_front(x)

    def _places(
        self, x: Tensor, padding_mask: Tensor, segment_ids: Tensor = None, positions: Tensor = None
    ) -> Places:
        if positions is None:  # a position scheme reads only distances, but a modifier may not
            mask = None if self.logit_modifier is None else padding_mask
            positions = count_from_first_real(x, mask)
        return Places(columns(x), positions, segment_ids, padding_mask)

    def _rules(self, queries: Places, keys: Places, checked: Any, **own: Any) -> Rules:
        """This layer's settings, beside a call's `own`."""
        rate, threshold = self.dropout if own["training"] else 0.0, self.blockwise_threshold
        if threshold is not None and checked.longest is not None and checked.longest <= threshold:
            threshold = None
        return self._rules_class(
            queries,
            keys,
            scale=self.attention_scale or self._head_dim**-0.5,
            group_size=self.num_heads // self._key_heads,
            causal=self._causal,
            window=self.sliding_window,
            modifiers=self._modifiers(),
            dropout=rate,
            seed=new_seed(self.seed_generator) if rate else None,
            blockwise_threshold=threshold,
            **own,
        )

    def _attend_in_step(
        self, x: Tensor, entry: Any, keys: Places, step: CacheStep, mask: Tensor = None
    ) -> tuple[Tensor, Any]:
        own = {"training": False, "attention_mask": mask}
        if x.shape[1] == 1:
            own |= {"is_step": True, "is_plain": True, "biases": step.biases}
        rules = self._rules(step.queries, keys, step.checked, **own)
        return self._attend(x, entry.keys, entry.values, step.layout, rules)[0], entry

    def _check_modifiers_step(self) -> None:
        for each in self._modifiers():
            check_position_wise(each, self.num_heads, of_logits=True)

    def _arguments(self) -> dict[str, Any]:
        sizes = ("num_heads", "head_dim", "num_key_value_heads", "blockwise_threshold")
        logits = ("attention_scale", "qk_norm", "epsilon", "logit_modifier")
        return super()._arguments() | serialized(self, *sizes, *logits)


class SelfAttention(Attention):
    """Attention whose queries, keys and values all come from one sequence."""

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
        width = self._check_shape(input_shape)
        self._build_parts(width, width, width)

    @sequence_call
    def call(
        self,
        inputs: Tensor,
        *,
        padding_mask: Tensor = None,
        attention_mask: Tensor = None,
        attention_bias: Tensor = None,
        segment_ids: Tensor = None,
        positions: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        checked_: Any = None,
    ) -> Tensor:
        layout = self._layout(*ops.shape(inputs)[:2])
        places = self._places(inputs, padding_mask, segment_ids, positions)
        if self.sliding_window is not None and checked_.skips_padding:
            places = places._replace(index=count_real(padding_mask))
        own = {"attention_mask": attention_mask, "attention_bias": attention_bias}
        own |= {"training": training, "is_plain": return_attention_scores}
        own |= {"window_skips_padding": checked_.skips_padding}
        keys, values = self._keys_and_values(inputs, inputs, layout, places)
        rules = self._rules(places, places, checked_, **own)
        outputs, scores = self._attend(inputs, keys, values, layout, rules)
        return (outputs, scores) if return_attention_scores else outputs

    def _arguments(self) -> dict[str, Any]:
        position = {"position": self._position_name or serialize_part(self.position)}
        return (
            super()._arguments() | position | serialized(self, "max_wavelength", "sliding_window")
        )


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
        qk_norm, epsilon: "rms" or "layer" normalizes each head's queries and keys, before any
            rotary positions.
        logit_modifier: A layer from logits `(batch, heads, queries, keys)` to the same, before
            the mask. It gets `query_positions` and `key_positions` if it declares them.
        dropout: Rate of dropout on the attention scores.
        use_bias: Whether the four projections have biases. "qkv" leaves out the output's.
        kernel_initializer, kernel_regularizer: As in `Dense`. By default Glorot's, and none.
        initializer_gain: Scales the first value and output weights. Deep stacks set it.
        blockwise_threshold: Longer inputs are worked through in blocks, so that memory grows
            linearly with their length. None turns that off.

    Call:
        inputs: `(batch, length, features)`; the output has the same shape.
        padding_mask: `(batch, length)`, True at real positions. By default the mask that
            `inputs` carries.
        attention_mask: `(queries, keys)`, `(batch, queries, keys)` or `(batch, heads, queries,
            keys)`, True where a query may attend. It adds to the other restrictions.
        attention_bias: Floats that broadcast to `(batch, heads, queries, keys)`, for the logits.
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

    def _new_entry(self, new: NewCache) -> KVBuffer:
        self._check_modifiers_step()
        empty = ops.zeros(
            (new.rows, self._key_heads, new.slots, self._head_dim), self.compute_dtype
        )
        return KVBuffer(empty, empty)

    def _step(self, x: Tensor, entry: KVBuffer, step: CacheStep) -> tuple[Tensor, KVBuffer]:
        sizes = (None, self._key_heads, None, self._head_dim)
        if not isinstance(entry, KVBuffer) or not checks.shapes_match(entry.keys.shape, sizes):
            raise self._foreign_cache()
        if self._modifiers():
            x = checks.if_whole(x, step.positions, "A cache keeps whole `positions` for the logits")
        new = self._keys_and_values(x, x, step.layout, step.queries)
        entry = KVBuffer(*map(step.write, entry, new))
        return self._attend_in_step(x, entry, step.keys, step, step.attention_mask)


@serializable
class CrossAttention(Attention):
    """Queries come from `inputs` (the decoder); keys and values from `context` (the encoder).

    It is constructed like `MultiHeadSelfAttention`, without `position` and `sliding_window`.

    Call:
        inputs: `(batch, length, features)`; the output has its shape and its mask.
        context: `(batch, context_length, context_features)`.
        values: `(batch, context_length, any features)`. Then `context` gives only the keys.
        padding_mask: `(batch, length)`. It is only passed on to the output.
        context_padding_mask: `(batch, context_length)`, True at real positions. By default the
            mask that `context` carries.
        segment_ids, context_segment_ids: For packed rows; give both or neither. A position
            sees only the context with its own id.
        positions: Of `inputs`, for a `logit_modifier`.
        attention_mask, attention_bias, return_attention_scores: As in `MultiHeadSelfAttention`.

    Example:
        >>> ktb.layers.CrossAttention(4)(np.ones((2, 4, 16)), np.ones((2, 7, 32))).shape
        TensorShape([2, 4, 16])
    """

    position = sliding_window = None

    def build(
        self,
        inputs_shape: Shape,
        context_shape: Shape | None = None,
        values_shape: Shape | None = None,
    ) -> None:
        width = self._check_shape(inputs_shape)
        if context_shape is None:
            raise mistake("context", _NEEDS_CONTEXT)
        self._context_width = self._check_shape(context_shape, None, "context")
        self._value_width = self._check_shape(values_shape or context_shape, None, "values")
        self._build_parts(width, self._context_width, self._value_width)

    def _masked_keys(self) -> tuple[str, ...]:
        return "context", "values"

    def _check_call(self, given: dict[str, Any]) -> None:
        if "context" not in given:
            raise mistake("context", _NEEDS_CONTEXT)
        super()._check_call(given)
        context, values = given["context"], given.get("values", given["context"])
        self._check_shape(values.shape, self._value_width, "values")
        if not checks.shapes_match(values.shape[:2], context.shape[:2]):
            shapes = f"{tuple(values.shape)} and {tuple(context.shape)}"
            raise invalid("values", f"needs the rows and the length of `context`; got {shapes}.")

    @sequence_call
    def call(
        self,
        inputs: Tensor,
        context: Tensor = None,
        *,
        values: Tensor = None,
        padding_mask: Tensor = None,
        context_padding_mask: Tensor = None,
        attention_mask: Tensor = None,
        attention_bias: Tensor = None,
        segment_ids: Tensor = None,
        context_segment_ids: Tensor = None,
        positions: Tensor = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        checked_: Any = None,
    ) -> Tensor:
        queries = self._places(inputs, padding_mask, segment_ids, positions)
        keys = self._places(context, context_padding_mask, context_segment_ids)
        own = {"attention_mask": attention_mask, "attention_bias": attention_bias}
        own |= {"training": training, "is_plain": return_attention_scores}
        rules = self._rules(queries, keys, checked_, **own)
        memory = self._memory(context, context if values is None else values)
        outputs, scores = self._attend(inputs, *memory, self._layout(*ops.shape(inputs)[:2]), rules)
        return (outputs, scores) if return_attention_scores else outputs

    def _memory(self, keys: Tensor, values: Tensor) -> ContextKV:
        return ContextKV(*self._keys_and_values(keys, values, self._layout(*ops.shape(keys)[:2])))

    def _new_entry(self, new: NewCache) -> ContextKV:
        self._check_modifiers_step()
        return self._memory(new.context, new.context)

    def _step(self, x: Tensor, entry: ContextKV, step: CacheStep) -> tuple[Tensor, ContextKV]:
        keys = self._places(step.context_mask, step.context_mask)
        return self._attend_in_step(x, entry, keys, step)
