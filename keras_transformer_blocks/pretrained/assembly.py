"""What the families share: special ids, the tokenizer, the model and its rate for fine-tuning."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.models import CausalLM, Transformer
from keras_transformer_blocks.pretrained import generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.transfer import Transfer
from keras_transformer_blocks.pretrained.weights import Weights
from keras_transformer_blocks.text.imported import ImportedTokenizer

Model = TypeVar("Model", CausalLM, Transformer)
# OPUS-MT and T5 accept 512 tokens, but learned translation from single sentences. From about this
# length on, t5-small often leaves one of two out.
SENTENCE_LENGTH = 32
OUTPUT_TABLE = "lm_head.weight"


class Family(NamedTuple):
    """An encoder-decoder's. Those with one stack have records, which give the same three."""

    load: Callable[[Checkpoint, str | None], Any]  # a task, from a checkpoint and any prefix
    transfer: Callable[[Any, Transfer], None]  # all of a model's weights
    base: str = ""  # begins the tensors' names, but for those of the head


def usual_rate(hidden_dim: int) -> float:
    """For fine-tuning: 4e-5 at BERT's width, within the range that its authors advise."""
    return 0.03 / hidden_dim


def refuse_prefix(prefix: str | None, kind: str) -> None:
    if prefix:
        raise invalid("prefix", f"is for translate and embed; this checkpoint is for {kind}.")


def sequence_to_sequence_ids(checkpoint: Checkpoint) -> dict[str, int]:
    padding_id = generation.token_id(checkpoint, "pad_token_id")
    if len(set(generation.end_ids(checkpoint))) > 1:
        raise checkpoint.config.refusal("eos_token_id", "a translator here has one end id")
    return {
        "padding_id": padding_id,
        "start_id": generation.token_id(checkpoint, "decoder_start_token_id", padding_id),
        "end_id": generation.token_id(checkpoint, "eos_token_id"),
    }


def writing_model(
    kind: type[Model],
    options: dict[str, Any],
    tokenizer: ImportedTokenizer,
    weights: Weights,
    embeddings: Sequence[str],
    output: str = OUTPUT_TABLE,
) -> Model:
    """A model that is still to be filled. `embeddings` are the names of its embedding."""
    tied = weights.ties(output, embeddings, options["tie_embeddings"])
    ids = {name: getattr(tokenizer, name) for name in ("padding_id", "start_id", "end_id")}
    rate = usual_rate(options["hidden_dim"])
    arguments: dict[str, Any] = {"fine_tuning_rate": rate, **ids, **options, "tie_embeddings": tied}
    return kind(tokenizer.vocabulary_size, dtype="float32", **arguments)


def transfer_tables(
    model: Any, weights: Transfer, embeddings: Sequence[str], output: str = OUTPUT_TABLE
) -> None:
    weights.move_table(model.embedding.embeddings, *embeddings, *[output] * (model.head is None))
    if model.head is not None:
        weights.move_table(model.head.embeddings, output)
