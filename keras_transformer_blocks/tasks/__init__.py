"""A tokenizer and a model joined: text in; text, labels or vectors out."""

from keras_transformer_blocks.tasks.mask_filler import MaskFiller
from keras_transformer_blocks.tasks.text_classifier import TextClassifier
from keras_transformer_blocks.tasks.text_embedder import TextEmbedder
from keras_transformer_blocks.tasks.text_generator import TextGenerator
from keras_transformer_blocks.tasks.text_tagger import TextTagger
from keras_transformer_blocks.tasks.translator import Translator

__all__ = [
    "MaskFiller",
    "TextClassifier",
    "TextEmbedder",
    "TextGenerator",
    "TextTagger",
    "Translator",
]
