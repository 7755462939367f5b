"""A translator's rows from start to end. Python, the commands and the export all run this."""

from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.serving.requests import rows_at_once
from keras_transformer_blocks.text.framing import tokenize_sentences
from keras_transformer_blocks.text.ragged import row_of_each
from keras_transformer_blocks.translation import paragraphs
from keras_transformer_blocks.translation.attempts import Attempts
from keras_transformer_blocks.translation.batches import in_batches
from keras_transformer_blocks.translation.engine import Engine
from keras_transformer_blocks.translation.terms import Glossary
from keras_transformer_blocks.translation.waves import in_waves


def translate(
    engine: Engine,
    texts: tf.Tensor,
    *,
    split_sentences: str,
    context: int,
    markup: bool,
    glossary: Glossary | None,
    n_best: int | None,
    documents: "tf.Tensor | None" = None,
    **search: Any,
) -> dict[str, tf.Tensor]:
    """Python gives `documents`, in which rows of one have the same number.

    In an export each row is a document, and has a limit.
    """
    within_lines = _rows_to_split(engine, texts, split_sentences)
    sentences = paragraphs.sentences_in(
        texts, within_lines, engine, has_markup=markup, is_served=documents is None
    )

    beams, rows = search.get("beams", 1), row_of_each(sentences.rows)
    attempts = Attempts(engine, sentences, glossary, {**search, "n_best": min(n_best or 1, beams)})
    work, at_once = (attempts, attempts.start, attempts.sources), rows_at_once(beams)
    if context:
        own = rows if documents is None else tf.gather(documents, rows)
        results = in_waves(*work, own, context, at_once)
    else:
        results = in_batches(*work, at_once)
    return paragraphs.as_rows(sentences, results, n_best)


def _rows_to_split(engine: Engine, texts: tf.Tensor, choice: str) -> "tf.Tensor | None":
    if choice == "never" or (choice == "auto" and engine.profile.summarizes):
        return None
    if choice == "auto" and engine.profile.paragraphs:
        return tokenize_sentences(engine.tokenizer, texts, engine.trained_length, engine.prefix)[1]
    return tf.ones_like(texts, tf.bool)
