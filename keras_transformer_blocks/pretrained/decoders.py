"""A decoder-only checkpoint to a `TextGenerator`, by its family's record."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_transformer_blocks.layers import RotaryPositionalEncoding
from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.pretrained import assembly, generation
from keras_transformer_blocks.pretrained.chat_template import read_chat_format
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_import import read_tokenizer
from keras_transformer_blocks.pretrained.transfer import Table, Transfer
from keras_transformer_blocks.tasks import TextGenerator

_NEVER_READ = r".*rotary_emb\.inv_freq|.*\.(attn|attention)\.(masked_)?bias"  # the last are masks


@dataclasses.dataclass(frozen=True)
class Family:
    """The tables map a layer's attribute path to its name in the checkpoint."""

    architectures: tuple[str, ...]  # transformers' classes
    options: Callable[[Settings], dict[str, Any]]  # of the model, from config.json
    block: Table
    base: str = "model."  # begins the tensors' names, but for the output table's
    blocks: str = "layers"
    embedding: str = "embed_tokens.weight"
    output: str = assembly.OUTPUT_TABLE
    others: dict[str, str] = dataclasses.field(default_factory=lambda: {"final_norm": "norm"})
    fuses_by_head: bool = False
    has_linear_kernels: bool = True
    gain_offset: float = 0.0

    def load(self, checkpoint: Checkpoint, prefix: str | None) -> TextGenerator:
        assembly.refuse_prefix(prefix, TextGenerator.kind)
        config, (end_id, *other_ends) = checkpoint.config, generation.end_ids(checkpoint)
        config.architecture(*self.architectures)
        options, size = self.options(config), config["vocab_size"]
        start_id = generation.token_id(checkpoint, "bos_token_id", end_id)
        tokenizer = read_tokenizer(checkpoint, size, start_id=start_id, end_id=end_id)
        defaults = generation.default_options(checkpoint, tokenizer.padding_id, has_encoder=False)
        weights = checkpoint.weights(self.base)
        options["end_id"] = list(dict.fromkeys([tokenizer.end_id, *other_ends]))
        names = [self.embedding], self.output
        model = assembly.writing_model(CausalLM, options, tokenizer, weights, *names)
        self.transfer(model, weights)
        weights.finish(model, unused=[_NEVER_READ])
        return TextGenerator(
            model,
            tokenizer,
            max_length=model.position_limit or config.get("max_position_embeddings", 2048),
            default_options=defaults,
            chat_format=read_chat_format(checkpoint, tokenizer),
        )

    def transfer(self, model: Any, weights: Transfer) -> None:
        weights.has_linear_kernels, weights.gain_offset = self.has_linear_kernels, self.gain_offset
        weights.fused_groups = model.options.num_heads if self.fuses_by_head else 1
        assembly.transfer_tables(model, weights, [self.embedding], self.output)
        weights.blocks(model.decoder, self.block, self.blocks)
        weights.layers(model.decoder, self.others)


def rotary(rope: Settings, head_dim: int, wavelength: float, share: float = 1) -> Any:
    """From `rope_parameters`, or the older `rope_scaling`. The last two are the older defaults."""
    rope = rope.part({"rope_type": rope.get("type", "default"), **rope.values})
    kind = rope.one_of("rope_type", ("default", "linear", "llama3"))
    wavelength = rope.get("rope_theta", wavelength)
    turned = int(head_dim * rope.get("partial_rotary_factor", share))
    scaling = None if kind == "default" else rope["factor"]
    if kind == "llama3":  # pairs that turn slowly are scaled, and those that turn quickly are not
        periods = 2 * np.pi * wavelength ** (np.arange(0, turned, 2) / turned)
        turns = rope["original_max_position_embeddings"] / periods
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        scaling = 1 / np.interp(turns, bounds, (1 / rope["factor"], 1))
    own: Any = {"rotated_dim": None if turned == head_dim else turned, "scaling": scaling}
    return RotaryPositionalEncoding(max_wavelength=wavelength, **own, dtype="float32")


def rope_of(config: Settings) -> Settings:
    return config.part(config.get("rope_scaling") or config.get("rope_parameters"))
