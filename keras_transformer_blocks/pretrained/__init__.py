"""Hugging Face checkpoints as tasks on these layers, without PyTorch or transformers."""

from keras_transformer_blocks.pretrained.loading import load

__all__ = ["load"]
