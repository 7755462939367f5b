"""The transformer's parts as Keras layers. Each works alone, on any Keras backend."""

from keras_transformer_blocks.layers.add_norm import AddNorm
from keras_transformer_blocks.layers.attention import (
    CrossAttention,
    MaskedSelfAttention,
    MultiHeadSelfAttention,
)
from keras_transformer_blocks.layers.axial import Axial
from keras_transformer_blocks.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.experts import MixtureOfExperts
from keras_transformer_blocks.layers.feed_forward import FeedForward
from keras_transformer_blocks.layers.learned_tokens import LearnedTokens
from keras_transformer_blocks.layers.patches import PatchEmbedding
from keras_transformer_blocks.layers.pooling import Pooling
from keras_transformer_blocks.layers.position_biases import ALiBiBias, RelativePositionBias
from keras_transformer_blocks.layers.positions import (
    LearnedPositionalEncoding,
    RotaryPositionalEncoding,
    SinusoidalPositionalEncoding,
)
from keras_transformer_blocks.layers.stacks import Decoder, Encoder

__all__ = [
    "ALiBiBias",
    "AddNorm",
    "Axial",
    "CrossAttention",
    "Decoder",
    "DecoderBlock",
    "Encoder",
    "EncoderBlock",
    "FeedForward",
    "LearnedPositionalEncoding",
    "LearnedTokens",
    "MaskedSelfAttention",
    "MixtureOfExperts",
    "MultiHeadSelfAttention",
    "PatchEmbedding",
    "Pooling",
    "RelativePositionBias",
    "RotaryPositionalEncoding",
    "SinusoidalPositionalEncoding",
    "TokenEmbedding",
]
