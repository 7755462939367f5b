"""Whole transformers as `keras.Model` classes."""

from keras_transformer_blocks.models.causal_lm import CausalLM
from keras_transformer_blocks.models.classifiers import SequenceClassifier, TokenClassifier
from keras_transformer_blocks.models.encoder_decoder import EncoderDecoder
from keras_transformer_blocks.models.encoder_only import MaskedLM, TextEncoder
from keras_transformer_blocks.models.transformer import Transformer

__all__ = [
    "CausalLM",
    "EncoderDecoder",
    "MaskedLM",
    "SequenceClassifier",
    "TextEncoder",
    "TokenClassifier",
    "Transformer",
]
