"""Hugging Face checkpoints as tasks on these layers and back, without PyTorch or transformers."""

from keras_transformer_blocks.pretrained.loading import load
from keras_transformer_blocks.pretrained.saving import save

__all__ = ["load", "save"]
