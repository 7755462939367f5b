"""`ktb.pretrained.load`: a checkpoint to the task that its family makes of it."""

import os
from typing import Any

from keras_transformer_blocks.backend.text_ops import check_text_ops
from keras_transformer_blocks.errors import require
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.families import (
    bart,
    bert,
    distilbert,
    gemma,
    gpt2,
    gpt_neox,
    llama,
    marian,
    modernbert,
    mpnet,
    roberta,
    t5,
)
from keras_transformer_blocks.pretrained.source import keep_source
from keras_transformer_blocks.tasks.inputs import check_string

# By the `model_type` in config.json
FAMILIES: dict[str, Any] = {
    "bart": bart.FAMILY,
    "bert": bert.FAMILY,
    "distilbert": distilbert.FAMILY,
    "gemma3_text": gemma.FAMILY,
    "gpt2": gpt2.FAMILY,
    "gpt_neox": gpt_neox.FAMILY,
    "llama": llama.FAMILY,
    "marian": marian.FAMILY,
    "mistral": llama.MISTRAL,
    "modernbert": modernbert.FAMILY,
    "mpnet": mpnet.FAMILY,
    "qwen2": llama.QWEN2,
    "qwen3": llama.QWEN3,
    "roberta": roberta.FAMILY,
    "t5": t5.FAMILY,
    "xlm-roberta": roberta.XLM,
}


def load(
    name: str | os.PathLike[str], *, prefix: str | None = None, revision: str | None = None
) -> Any:
    """Import a Hugging Face checkpoint, with its tokenizer, labels and generation defaults.

    The families are T5, BART, Marian, BERT, DistilBERT, RoBERTa, XLM-R, MPNet, ModernBERT, GPT-2,
    GPT-NeoX, Llama, Mistral, Qwen2, Qwen3 and Gemma 3. No code from the checkpoint is run.

    Args:
        name: A name on the hub, or a local folder.
        prefix: Goes before each text of a `Translator` or a `TextEmbedder`.
        revision: A branch, tag or commit on the hub.

    Returns:
        The task in `ktb.tasks` that suits the checkpoint's head, in float32.

    Example:
        >>> task = ktb.pretrained.load(  # doctest: +SKIP
        ...     "google-t5/t5-small", prefix="translate English to German:"
        ... )
        >>> task.predict(["The house is wonderful."])  # doctest: +SKIP
        ['Das Haus ist wunderbar.']
    """
    check_text_ops()
    for module in ("huggingface_hub", "safetensors"):
        require(module, "pretrained", "Importing")
    if prefix is not None:
        check_string("prefix", prefix)
    checkpoint = Checkpoint(name, revision)
    family = checkpoint.config.one_of("model_type", list(FAMILIES))
    if "AutoModel" in "".join(checkpoint.config.get("auto_map", ())):
        raise checkpoint.config.refusal("auto_map", "code from a checkpoint is never run")
    checkpoint.config.expect(quantization_config=None, pruned_heads={})
    task = FAMILIES[family].load(checkpoint, prefix)
    keep_source(task, checkpoint)
    task.origin = checkpoint.origin
    return task
