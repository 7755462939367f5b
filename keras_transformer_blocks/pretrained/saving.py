"""`ktb.pretrained.save`: an imported task back to a checkpoint, through its family's tables."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer_blocks import folders
from keras_transformer_blocks.errors import UsageError, invalid, require
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.pretrained import chat_template, encoders, sentence_encoders
from keras_transformer_blocks.pretrained.loading import FAMILIES
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.source import source_of
from keras_transformer_blocks.pretrained.transfer import Layout, Transfer
from keras_transformer_blocks.tasks import storing
from keras_transformer_blocks.tasks.task import Task
from keras_transformer_blocks.text.chat import plain_gaps

_DRAFT, _SHARD_BYTES = ".unfinished", 2 * 10**9
# The tensors that stand beside the base model in transformers
_OF_HEADS = (
    r"(lm_head|embed_out|cls|(pre_)?classifier|vocab_\w+|head)\..*|decoder\.bias|final_logits_bias"
)


def save(task: Task, folder: str | os.PathLike[str]) -> Path:
    """Write an imported task, fine-tuned or not, as transformers' `save_pretrained` does.

    The folder gets the weights in float32, with any adapters merged, and the checkpoint's own
    configuration and tokenizer. A task that transformers would compute differently is refused.

    Args:
        task: From `ktb.pretrained.load`, or trained further from one.
        folder: A new or empty one.

    Example:
        >>> task = ktb.pretrained.load("distilbert/distilgpt2")  # doctest: +SKIP
        >>> ktb.pretrained.save(task, "checkpoint")  # doctest: +SKIP
    """
    require("safetensors", "pretrained", "Writing a checkpoint")
    if not isinstance(task, Task):
        raise invalid("task", f"must be a task, as from `ktb.load(folder)`; got {task!r:.60}.")
    folder, writer = Path(folder), _Writer()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists, and is not empty. Choose another folder.")
    try:
        archive = source_of(task)
        config = json.loads(archive.read("config.json"))
        family = FAMILIES[config["model_type"]]
        _check_is_plain(task)
        task = storing.in_float32(task)
        if isinstance(family, encoders.Family):
            config |= family.write(task, Settings(config, "config.json"), writer, archive)
        else:
            family.transfer(task.model, writer)
    except UsageError as error:
        raise UsageError(f"This run cannot be written for transformers: {error}") from None
    config |= {name: "float32" for name in ("dtype", "torch_dtype") if name in config}
    is_bare = re.search("(?<!LMHead)(?<!MT)Model$", "".join(config.get("architectures") or ()))
    with (
        folders.locked(folder.parent, _DRAFT, wait=True),
        folders.draft_in(folder.parent, _DRAFT) as staging,
    ):
        files = [name for name in archive.namelist() if _belongs_to(task, name)]
        archive.extractall(draft := staging / "model", files)
        (draft / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        if getattr(task, "chat_format", None) == (plain := plain_gaps(task.tokenizer)):
            (draft / chat_template.FILE).write_text(chat_template.template_of(plain))
        writer.write(draft, "" if is_bare else family.base)
        draft.replace(folder)
    return folder


def _check_is_plain(task: Any) -> None:
    if any(layer.quantization_mode for layer in walk(task.model)):
        raise UsageError("its model is quantized.")
    if parts := storing.files_of(task).keys() - storing.record_of(task)["tokenizers"].values():
        raise UsageError(f"its results also depend on {', '.join(parts)}.")
    if tuple(getattr(task, "value_scale", (0, 1))) != (0, 1):
        raise UsageError("its model learned values in standardized units.")


def _belongs_to(task: Task, name: str) -> bool:
    """A tagger that was trained from an embedder has no use for that one's pooling."""
    is_of_other_head = task.kind == "tag" and re.fullmatch(sentence_encoders.FILES, name)
    return name != encoders.POOLER_FILE and not is_of_other_head


class _Writer(Transfer):
    """It reads each variable only when its shard is written, so that memory stays flat."""

    def __init__(self) -> None:
        self.tensors: dict[str, Callable[[], np.ndarray]] = {}

    def move(self, variables: Sequence[keras.Variable], name: str, layout: Layout) -> None:
        self.tensors[name] = lambda: layout.packed([each.numpy() for each in variables])

    def move_table(self, variable: keras.Variable, *names: str) -> None:
        self.tensors[names[0]] = variable.numpy

    def write(self, folder: Path, base: str) -> None:
        import safetensors.numpy

        shards: list[list[str]] = []
        shard: dict[str, np.ndarray] = {}
        size = total = 0
        for number, (name, values) in enumerate(self.tensors.items(), 1):
            stored = shard[name if re.fullmatch(_OF_HEADS, name) else base + name] = values()
            size, total = size + stored.nbytes, total + stored.nbytes
            if size >= _SHARD_BYTES or number == len(self.tensors):
                safetensors.numpy.save_file(shard, folder / str(len(shards)), {"format": "pt"})
                shards, shard, size = [*shards, list(shard)], {}, 0
        places: dict[str, str] = {}
        for index, names in enumerate(shards):
            part = f"-{index + 1:05}-of-{len(shards):05}" * (len(shards) > 1)
            file = (folder / str(index)).rename(folder / f"model{part}.safetensors")
            file.chmod((folder / "config.json").stat().st_mode)
            places |= dict.fromkeys(names, file.name)
        if len(shards) > 1:
            listed = {"metadata": {"total_size": total}, "weight_map": places}
            (folder / "model.safetensors.index.json").write_text(json.dumps(listed, indent=2))
