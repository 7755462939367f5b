"""A checkpoint's special ids and generation defaults, in the words of `generate()`."""

import re
from collections.abc import Mapping
from typing import Any

from keras_transformer_blocks.errors import warn
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings

_RENAMED = {
    "num_beams": "beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "renormalize_logits": "renormalize",
    "max_new_tokens": "max_new_tokens",
    "min_new_tokens": "min_new_tokens",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "forced_bos_token_id": "first_id",
}
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # with transformers' defaults
_LIBRARY_MAX_LENGTH = 20  # older releases of transformers wrote their own default into each file
# What the searches here cannot do, each with the value that leaves it off
_UNSUPPORTED: dict[str, Any] = {
    "begin_suppress_tokens": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_decoder_ids": None,
    "guidance_scale": 1,
    "min_p": 0,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
    "suppress_tokens": [],
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
# Read below, or by `token_id`
_READ = re.compile(
    r"(bos|eos|pad|decoder_start)_token_id|bad_words_ids|do_sample|m(in|ax)_length"
    r"|forced_eos_token_id"
)
# They change how transformers computes or what else it returns, but no token.
_WITHOUT_EFFECT = re.compile(
    r"_.*|transformers_version|use_cache|cache_.*|output_.*|return_.*|low_memory|.*compile.*"
    r"|.*assistant.*|prefill_chunk_size"
)
_OFF: dict[str, Any] = {"diversity_penalty": 0, "remove_invalid_values": False, "max_time": None}
_OFF |= {"num_return_sequences": 1, "token_healing": False}


def _settings(checkpoint: Checkpoint) -> Settings:
    file = "generation_config.json"
    return checkpoint.settings(file) if checkpoint.has(file) else checkpoint.config


def token_id(checkpoint: Checkpoint, name: str, default: int | None = None) -> int:
    """Such as `pad_token_id`. Of several, the first."""
    return _token_ids(checkpoint, name, default)[0]


def end_ids(checkpoint: Checkpoint) -> list[int]:
    return _token_ids(checkpoint, "eos_token_id", None)


def _token_ids(checkpoint: Checkpoint, name: str, default: int | None) -> list[int]:
    settings = _settings(checkpoint)
    settings = settings if name in settings.values else checkpoint.config
    value = settings[name] if default is None else settings.get(name, default)
    ids = value if isinstance(value, list) else [value]
    if not ids or not all(isinstance(each, int) for each in ids):
        raise settings.refusal(name, "it must be an id, or a list of them")
    return ids


def default_options(
    checkpoint: Checkpoint,
    padding_id: int,
    has_encoder: bool,
    changes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """For the checkpoint's task. `changes` are further settings, in transformers' words."""
    own = _settings(checkpoint)
    settings = own.part({**own.values, **(changes or {})})
    settings.expect(**_UNSUPPORTED)
    if settings.get("bad_words_ids", []) not in ([], [[padding_id]]):
        raise settings.refusal("bad_words_ids", "only the padding id can be ruled out")
    if not isinstance(settings.get("early_stopping", False), bool):
        raise settings.refusal("early_stopping", "it must be true or false")
    if settings.get("length_penalty", 1) < 0:
        raise settings.refusal("length_penalty", "it must be at least 0")
    options = {ours: settings[name] for name, ours in _RENAMED.items() if name in settings.values}
    if settings.get("do_sample"):
        settings.expect(num_beams=1)
        options |= {name: settings.get(name, default) for name, default in _SAMPLING.items()}
    _warn_of_unused(checkpoint, settings, changes or {}, has_encoder)
    if has_encoder:
        return {"beams": 1, **_output_lengths(settings), **options}
    settings.expect(min_length=0, forced_bos_token_id=None)  # they depend on the prompt's length
    return options


def _warn_of_unused(
    checkpoint: Checkpoint, settings: Settings, changes: Mapping[str, Any], has_encoder: bool
) -> None:
    """Without a file of their own, the settings stand among the model's, where few are known."""
    known, is_apart = (
        {*_RENAMED, *_SAMPLING, *_UNSUPPORTED},
        _settings(checkpoint) is not checkpoint.config,
    )
    unused = [
        name
        for name, value in settings.values.items()
        if (is_apart or name in _OFF or name in changes)
        and not (name in known or _READ.fullmatch(name) or _WITHOUT_EFFECT.fullmatch(name))
        and value != _OFF.get(name)
    ]
    forced = settings.get("forced_eos_token_id")
    if forced is not None and not (has_encoder and forced == token_id(checkpoint, "eos_token_id")):
        unused.append("forced_eos_token_id")
    has_length = settings.get("max_length", _LIBRARY_MAX_LENGTH) != _LIBRARY_MAX_LENGTH
    if has_length and not has_encoder and "max_new_tokens" not in settings.values:
        unused.append("max_length")  # it counts the prompt
    if unused:
        warn(
            f"{settings.place} has settings that the search here does not use, so outputs may "
            f"differ from those of transformers: {', '.join(f'`{name}`' for name in unused)}."
        )


def _output_lengths(settings: Settings) -> dict[str, int]:
    """transformers counts the start token. An end that it forces shows here as `truncated`."""
    lengths = {}
    if settings.get("max_length", _LIBRARY_MAX_LENGTH) != _LIBRARY_MAX_LENGTH:
        forced_end = "forced_eos_token_id" in settings.values
        lengths["max_new_tokens"] = settings["max_length"] - 1 - forced_end
    if settings.get("min_length", 0) > 1:
        lengths["min_new_tokens"] = settings["min_length"] - 1
    return lengths
