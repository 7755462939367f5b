"""A tokenizer and a model joined: text in; text, labels or vectors out."""

from typing import TYPE_CHECKING, Any

from keras_transformer_blocks.tasks.registry import TASKS

if TYPE_CHECKING:  # for editors
    from keras_transformer_blocks.tasks.mask_filler import MaskFiller as MaskFiller
    from keras_transformer_blocks.tasks.text_classifier.task import TextClassifier as TextClassifier
    from keras_transformer_blocks.tasks.text_embedder import TextEmbedder as TextEmbedder
    from keras_transformer_blocks.tasks.text_generator.task import TextGenerator as TextGenerator
    from keras_transformer_blocks.tasks.text_tagger import TextTagger as TextTagger
    from keras_transformer_blocks.tasks.translator.task import Translator as Translator

_BY_NAME = {entry.name: entry for entry in TASKS.values()}
__all__ = sorted(_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _BY_NAME:
        return _BY_NAME[name].load()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
