"""Every task, once. It imports no Keras, so that the command line can answer at once."""

import importlib
from typing import Any, NamedTuple

from keras_transformer_blocks.data import corpora


class Entry(NamedTuple):
    module: str
    name: str  # of its class
    corpus: corpora.Corpus

    def load(self) -> Any:
        return getattr(importlib.import_module(f"{__package__}.{self.module}"), self.name)


TASKS = {
    "translate": Entry("translator.task", "Translator", corpora.PAIRS),
    "generate": Entry("text_generator.task", "TextGenerator", corpora.DOCUMENTS),
    "classify": Entry("text_classifier.task", "TextClassifier", corpora.LABELED),
    "tag": Entry("text_tagger", "TextTagger", corpora.TAGGED),
    "fill-mask": Entry("mask_filler", "MaskFiller", corpora.LINES),
    "embed": Entry("text_embedder", "TextEmbedder", corpora.PAIRS),
}
