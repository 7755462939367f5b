"""What the families share: special ids, the tokenizer, the model and its rate for fine-tuning."""

from collections.abc import Sequence
from typing import Any, TypeVar

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.models import CausalLM, Transformer
from keras_transformer_blocks.pretrained import generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.pretrained.weights import Weights
from keras_transformer_blocks.text.imported import ImportedTokenizer

Model = TypeVar("Model", CausalLM, Transformer)
# OPUS-MT and T5 accept 512 tokens, but learned translation from single sentences. From about this
# length on, t5-small often leaves one of two out.
SENTENCE_LENGTH = 32
_OUTPUT_TABLE = "lm_head.weight"


def usual_rate(hidden_dim: int) -> float:
    """For fine-tuning: 4e-5 at BERT's width, within the range that its authors advise."""
    return 0.03 / hidden_dim


def refuse_prefix(prefix: str | None, kind: str) -> None:
    if prefix:
        raise invalid("prefix", f"is for translate and embed; this checkpoint is for {kind}.")


def sequence_to_sequence_ids(checkpoint: Checkpoint) -> dict[str, int]:
    padding_id = generation.token_id(checkpoint, "pad_token_id")
    return {
        "padding_id": padding_id,
        "start_id": generation.token_id(checkpoint, "decoder_start_token_id", padding_id),
        "end_id": generation.token_id(checkpoint, "eos_token_id"),
    }


def decoder_only_tokenizer(checkpoint: Checkpoint) -> ImportedTokenizer:
    end_id = generation.token_id(checkpoint, "eos_token_id")
    start_id = generation.token_id(checkpoint, "bos_token_id", end_id)
    return read_tokenizer(
        checkpoint, checkpoint.config["vocab_size"], start_id=start_id, end_id=end_id
    )


def writing_model(
    kind: type[Model],
    options: dict[str, Any],
    tokenizer: ImportedTokenizer,
    weights: Weights,
    embeddings: Sequence[str],
) -> Model:
    """A model with its embedding and output table filled. `embeddings` are the former's names."""
    tied = weights.ties(_OUTPUT_TABLE, embeddings, options["tie_embeddings"])
    ids = {name: getattr(tokenizer, name) for name in ("padding_id", "start_id", "end_id")}
    rate = usual_rate(options["hidden_dim"])
    arguments: dict[str, Any] = {"fine_tuning_rate": rate, **options, "tie_embeddings": tied, **ids}
    model = kind(tokenizer.vocabulary_size, dtype="float32", **arguments)
    weights.fill_shared(model.embedding.embeddings, *embeddings, *[_OUTPUT_TABLE] * tied)
    if model.head is not None:
        weights.fill_shared(model.head.embeddings, _OUTPUT_TABLE)
    return model
