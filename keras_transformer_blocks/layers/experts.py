"""A mixture of feed-forward networks, of which each token uses a few."""

from typing import Any

from keras import ops

from keras_transformer_blocks.backend.loops import gather, has_fixed_shapes
from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.activations import (
    Activation,
    get_activation,
    serialize_activation,
)
from keras_transformer_blocks.layers.base import Shape, Tensor, serializable
from keras_transformer_blocks.layers.composite import Blocks, serialized
from keras_transformer_blocks.layers.dense import ProjectingLayer, new_projection
from keras_transformer_blocks.layers.feed_forward import FeedForward
from keras_transformer_blocks.layers.masks import over_first_axes
from keras_transformer_blocks.layers.sequence_layer import Checked, sequence_call
from keras_transformer_blocks.layers.trial import position_wise


@serializable
class MixtureOfExperts(ProjectingLayer):
    """`Σ gate_e(x) FFN_e(x)`, over the `top_k` experts that a router picks for each token.

    The gates are the router's softmax. With `top_k` above 1 they are scaled to sum to 1, as in
    Mixtral; one alone is not, as in the Switch Transformer, or the router could not learn.
    No expert has a capacity, so no token is dropped, and no row depends on its batch.

    Args:
        num_experts: Number of `FeedForward` networks.
        intermediate_dim: Inner width of each.
        top_k: How many of them each token uses. Only those compute it, except on JAX, whose fixed
            shapes make every expert compute every token.
        balance_weight: Factor of the loss `num_experts * Σ share_e * probability_e`, which is
            added with `add_loss`. `share_e` is an expert's share of the real tokens' picks, and
            `probability_e` its mean softmax. The sum is 1 for an even load. 0 adds no loss.
        activation, **options: As in `FeedForward`.

    Call: `(batch, ..., features)` to the same shape. `padding_mask` is as in attention.

    Example:
        >>> experts = ktb.layers.MixtureOfExperts(8, 64, top_k=2, activation="swiglu")
        >>> ktb.layers.EncoderBlock(4, feed_forward=experts)(np.ones((2, 5, 16))).shape
        TensorShape([2, 5, 16])
    """

    _takes_any_rank = True

    def __init__(
        self,
        num_experts: int,
        intermediate_dim: int,
        top_k: int = 2,
        *,
        balance_weight: float = 0.01,
        activation: Activation = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_experts = checks.check_count("num_experts", num_experts)
        self.top_k = checks.check_count("top_k", top_k)
        if top_k > num_experts:
            raise invalid("top_k", f"may be at most `num_experts={num_experts}`; got {top_k}.")
        self.supports_jit = has_fixed_shapes()  # XLA aborts on sizes that depend on the router
        self.balance_weight = balance_weight
        if balance_weight != 0:
            self.balance_weight = checks.check_positive("balance_weight", balance_weight)
        self.intermediate_dim, self.activation = intermediate_dim, get_activation(activation)
        own = super()._arguments() | {"activation": self.activation, "dtype": self.dtype_policy}
        self.experts = Blocks(
            FeedForward(intermediate_dim, **own, name=f"expert_{n}") for n in range(num_experts)
        )

    def build(self, input_shape: Shape) -> None:
        width = self._width = self._check_shape(input_shape)
        # In 16 bits, near ties would often pick another expert.
        own: dict[str, Any] = {"use_bias": False, "dtype": "float32"}
        self.router = new_projection(self, "router", (width, self.num_experts), **own)
        for expert in self.experts:
            expert.build((None, width))

    @position_wise
    @sequence_call
    def call(
        self,
        inputs: Tensor,
        *,
        training: bool | None = None,
        padding_mask: Tensor = None,
        checked_: Checked | None = None,
    ) -> Tensor:
        tokens = ops.reshape(inputs, (-1, self._width))
        logits = self.router(tokens)
        probabilities = ops.exp(ops.log_softmax(logits))
        picks = ops.sum(ops.one_hot(ops.top_k(logits, self.top_k)[1], self.num_experts), axis=1)
        picks = ops.cast(picks, "float32")
        gates = probabilities * picks
        if self.top_k > 1:
            gates = gates / ops.sum(gates, axis=-1, keepdims=True)
        if padding_mask is not None:
            real = ops.reshape(over_first_axes("padding_mask", padding_mask, inputs), (-1, 1))
            probabilities, picks, gates = (
                each * ops.cast(real, "float32") for each in (probabilities, picks, gates)
            )
        if self.balance_weight:
            self.add_loss(self.balance_weight * self._imbalance(probabilities, picks))
        gates = ops.cast(gates, tokens.dtype)
        mixed = self._mixed(tokens, picks, gates, training=training, checked_=checked_)
        return ops.reshape(mixed, ops.shape(inputs))

    def _imbalance(self, probabilities: Tensor, picks: Tensor) -> Tensor:
        count = ops.maximum(ops.sum(picks) / self.top_k, 1.0)
        shares = ops.sum(picks, axis=0) / (count * self.top_k)
        return self.num_experts * ops.sum(shares * ops.sum(probabilities, axis=0) / count)

    def _mixed(self, tokens: Tensor, picks: Tensor, gates: Tensor, **arguments: Any) -> Tensor:
        picks, gates = ops.unstack(picks, axis=1), ops.split(gates, self.num_experts, axis=1)
        if has_fixed_shapes():
            outputs = (expert(tokens, **arguments) for expert in self.experts)
            return sum(gate * y for gate, y in zip(gates, outputs, strict=True))
        rows = [ops.nonzero(each)[0] for each in picks]
        gated = [
            expert(gather(tokens, own), **arguments) * gather(gate, own)
            for expert, gate, own in zip(self.experts, gates, rows, strict=True)
        ]
        return ops.segment_sum(ops.concatenate(gated), ops.concatenate(rows), ops.shape(tokens)[0])

    def _arguments(self) -> dict[str, Any]:
        own = serialized(self, "num_experts", "intermediate_dim", "top_k", "balance_weight")
        return super()._arguments() | own | {"activation": serialize_activation(self.activation)}
